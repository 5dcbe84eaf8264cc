"""The fields of a review file. A test holds them to the committed sample of the current version.

A field that a later version adds takes a default, so that older files still open, and raises `VERSION`.
"""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field, ValidationError, create_model
from pydantic_core import ErrorDetails

from shardscope.core.errors import ShardscopeError
from shardscope.core.findings import Status
from shardscope.engines.options import MEMORY, OPTIONS
from shardscope.measurements.schema import quoted
from shardscope.planning.traffic import DEFAULT_TOKENS, MAX_TOKENS
from shardscope.review.answers import MAX_ANSWERS, SavedAnswer
from shardscope.review.launches import SavedLaunch
from shardscope.review.review import MAX_CANDIDATES, MAX_NOTE, MAX_TITLE, printable
from shardscope.sharding.layout import MAX_GPUS

# Before the length is checked, since pydantic refuses halves of surrogate pairs.
_PRINTABLE = BeforeValidator(lambda value: printable(value) if isinstance(value, str) else value)
_Note = Annotated[str, Field(max_length=MAX_NOTE), _PRINTABLE]

_MAX_ENTRIES = 32

_PROBLEMS = {
    "missing": "is missing",
    "string_type": "must be text, not {value}",
    "int_type": "must be a whole number, not {value}",
    "float_type": "must be a number, not {value}",
    "bool_type": "must be true or false, not {value}",
    "list_type": "must be a list, not {value}",
    "tuple_type": "must be a list, not {value}",
    "dict_type": "must be an object, not {value}",
    "model_type": "must be an object, not {value}",
    "enum": "must be {expected}, not {value}",
    "literal_error": "must be {expected}, not {value}",
    "greater_than_equal": "must be at least {ge}, not {value}",
    "less_than_equal": "must be at most {le}, not {value}",
    "string_too_long": "is longer than the limit of {max_length:,} characters",
    "too_long": "has {actual_length:,} entries; the limit is {max_length}",
}


class _Section(BaseModel, strict=True, extra="forbid", defer_build=True):
    pass


class SavedWhatIf(_Section):
    """These are keywords of `shardscope.load_model`, which checks their values."""

    like: str | None = None
    quantize: str | None = None
    block: list[int] | None = None
    at_load: bool = False
    edit: dict[str, int] | None = None
    ignore: list[str] | None = None


class SavedModel(_Section):
    name: str
    origin: Literal["preset", "hub", "own"]
    source: _Note
    files: dict[str, Any]
    what_if: SavedWhatIf | None = None


# The keywords of `shardscope.plan`, which checks their values. Every version has had the layout and the back ends.
SavedOptions: Any = create_model(
    "SavedOptions",
    __base__=_Section,
    engine=str,
    **{  # type: ignore[call-overload]
        name: (
            option.type | None if option.default is None else option.type,
            option.default if option.group == MEMORY else ...,
        )
        for name, option in OPTIONS.items()
    },
)


class SavedResult(_Section):
    status: Status = Field(strict=False)
    fits: bool | None
    weight_bytes: int | None = Field(ge=0, le=2**200)


class SavedPlan(_Section):
    model: int
    gpu: int
    options: SavedOptions
    weight: str
    asked: bool = False
    launch: int | None = None


class SavedCandidate(SavedPlan):
    note: _Note
    chosen: bool = False
    result: SavedResult


class SavedView(SavedPlan):
    gpu_count: int = Field(ge=1, le=MAX_GPUS)
    tokens: int = Field(DEFAULT_TOKENS, ge=1, le=MAX_TOKENS)


class SavedReview(_Section):
    format: str
    version: int = Field(ge=1)
    title: Annotated[str, Field(max_length=MAX_TITLE), _PRINTABLE]
    notes: _Note
    candidates: list[SavedCandidate] = Field(max_length=MAX_CANDIDATES)
    view: SavedView
    models: list[SavedModel] = Field(max_length=_MAX_ENTRIES)
    gpus: list[dict[str, Any]] = Field(max_length=_MAX_ENTRIES)
    launches: list[SavedLaunch] = Field(default=[], max_length=_MAX_ENTRIES)
    runs: list[Any]
    timings: list[Any]
    answers: list[SavedAnswer] = Field(default=[], max_length=MAX_ANSWERS)


def validated(document: dict[str, Any]) -> SavedReview:
    try:
        return SavedReview.model_validate(document)
    except ValidationError as error:
        raise ShardscopeError(_problem_of(error.errors()[0])) from None


def _problem_of(error: ErrorDetails) -> str:
    """Word the error as in 'In `candidates[1].options`: `ep` is missing.'"""
    path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in error["loc"])
    section, _, field = path[1:].rpartition(".")
    if error["type"] == "extra_forbidden":
        problem = f"There is an unknown field {quoted(error['loc'][-1])}"
    else:
        template = _PROBLEMS.get(error["type"], "cannot be {value}")
        problem = f"`{field}` " + template.format(value=quoted(error["input"]), **error.get("ctx", {}))
    return f"In `{section}`: {problem}." if section else f"{problem}."
