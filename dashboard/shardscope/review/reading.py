"""Opening a review file. It is read whole or not at all, and nothing in it is taken for a path or a URL."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

from shardscope.checkpoints.hub import parse_hub_id
from shardscope.core.errors import ShardscopeError
from shardscope.core.files import parse_json_object
from shardscope.core.gpu import Gpu, gpu_from_fields, shipped_gpus
from shardscope.core.numbers import gib
from shardscope.installed.questions import digest
from shardscope.launches.pasted import PastedLaunch
from shardscope.measurements.schema import quoted, runs_frame, timings_frame
from shardscope.model.building import CONFIG_FILES, model_from_documents
from shardscope.model.presets import load_preset, presets
from shardscope.model.tensors import TENSORS
from shardscope.model.weights import Model
from shardscope.model.what_if import changes_made, what_if
from shardscope.planning.planner import plan as make_plan
from shardscope.review.answers import SavedAnswer, with_answers
from shardscope.review.launches import pasted_launch
from shardscope.review.review import LETTERS, Candidate, Review, Upload, printable
from shardscope.review.schema import SavedCandidate, SavedModel, SavedPlan, SavedReview, validated
from shardscope.review.writing import FORMAT, MAX_REVIEW_BYTES, VERSION, result_of

_Saved = TypeVar("_Saved")
_Item = TypeVar("_Item")

_MAX_MESSAGE = 600


class Opened(NamedTuple):
    review: Review
    remarks: tuple[str, ...]
    """These say where this release's answer is not the one that was saved."""


def read_review(content: bytes | str, name: str) -> Opened:
    """`name` stands for the file in messages."""
    document = parse_json_object(content, name, MAX_REVIEW_BYTES)
    if document.get("format") != FORMAT:
        seems = "a model's config, " if "architectures" in document else ""
        raise ShardscopeError(f'{name} is {seems}not a Shardscope review: it has no "format": "{FORMAT}".')
    version = document.get("version")
    if type(version) is int and version > VERSION:
        raise ShardscopeError(
            f"{name} was saved by a newer Shardscope: its format is version {quoted(version)}, and this release "
            f"reads up to version {VERSION}. Upgrade Shardscope to open it."
        )
    try:
        return _opened(validated(document))
    except ShardscopeError as error:
        raise ShardscopeError(f"{name} is damaged. {printable(str(error)[:_MAX_MESSAGE])}") from None


def _opened(saved: SavedReview) -> Opened:
    models = _each("models", saved.models, _model)
    gpus = _each("gpus", saved.gpus, _gpu)
    launches = _each("launches", saved.launches, pasted_launch)
    planned = partial(_planned, models=models, gpus=gpus, launches=launches, answers=_answers(saved, models))
    candidates = _each(
        "candidates",
        saved.candidates,
        lambda each: replace(planned(each), note=each.note, chosen=each.chosen),
    )
    with _within("view"):
        view = planned(saved.view)
    plans = [*saved.candidates, saved.view]
    unused: list[Upload] = [
        *(model.unchanged for index, model in enumerate(models) if all(p.model != index for p in plans)),
        *(gpu for index, gpu in enumerate(gpus) if all(p.gpu != index for p in plans)),
        *(launch for index, launch in enumerate(launches) if all(p.launch != index for p in plans)),
    ]
    review = Review(
        view,
        max(saved.view.gpu_count, view.plan.layout.gpus),
        tuple(candidates),
        saved.title,
        saved.notes,
        runs_frame(saved.runs) if saved.runs else None,
        timings_frame(saved.timings) if saved.timings else None,
        tuple(unused),
        saved.view.tokens,
    )
    lettered = zip(LETTERS, candidates, saved.candidates, strict=False)
    return Opened(review, tuple(remark for each in lettered for remark in _changes(*each)))


def _answers(saved: SavedReview, models: list[Model]) -> list[SavedAnswer]:
    """Answers name a config by its digest, and a preset may have gained fields since they were saved."""
    current = {}
    for entry, model in zip(saved.models, models, strict=True) if saved.answers else ():
        stored = what_if(model_from_documents(entry.files), **dict(entry.what_if or {}))
        if entry.what_if and saved.version == 2:  # It kept the phrases of a what-if in the config.
            config = {**stored.documents["config.json"], "what_if": changes_made(stored)}
            stored = replace(stored, documents={**stored.documents, "config.json": config})
        current[digest(stored)] = digest(model)
    answers = [each.model_copy(deep=True) for each in saved.answers]
    for each in answers:
        old = each.question.config
        each.question = each.question.model_copy(update={"config": current.get(old, old)})
    return answers


@contextmanager
def _within(place: str) -> Iterator[None]:
    try:
        yield
    except ShardscopeError as error:
        raise ShardscopeError(f"In `{place}`: {error}") from None


def _each(section: str, entries: list[_Saved], read: Callable[[_Saved], _Item]) -> list[_Item]:
    items = []
    for index, entry in enumerate(entries):
        with _within(f"{section}[{index}]"):
            items.append(read(entry))
    return items


def _model(saved: SavedModel) -> Model:
    model = _real_model(saved)
    return what_if(model, **dict(saved.what_if)) if saved.what_if else model


def _real_model(saved: SavedModel) -> Model:
    for file in saved.files:
        if file not in (*CONFIG_FILES, TENSORS):
            raise ShardscopeError(f"There is an unknown file {quoted(file)}.")
    name = saved.name
    on_hub = saved.origin == "hub" and parse_hub_id(name)
    model = model_from_documents(saved.files, name, "hub" if on_hub else "own", saved.source)
    # A link names a preset and no more, so after a real change it would show another config than this one.
    if saved.origin == "preset" and name in presets() and _is_or_adds_to(load_preset(name), model):
        return load_preset(name)
    return model


def _is_or_adds_to(newer: Model, saved: Model) -> bool:
    """Presets gain fields as more of a config is read, and are still the same checkpoints."""

    def holds(whole: Any, part: Any) -> bool:
        if isinstance(whole, Mapping) and isinstance(part, Mapping):
            return all(key in whole and holds(whole[key], value) for key, value in part.items())
        return bool(whole == part)

    return newer.weights == saved.weights and holds(newer.documents, saved.documents)


def _gpu(entry: dict[str, Any]) -> Gpu:
    """Return the GPU as it was saved, or the shipped profile if that still has the same figures."""
    gpu = gpu_from_fields(entry, "The profile")
    shipped = shipped_gpus().get(gpu.id)
    return shipped if shipped and replace(shipped, source=gpu.source) == gpu else gpu


def _planned(
    saved: SavedPlan,
    models: list[Model],
    gpus: list[Gpu],
    launches: list[PastedLaunch],
    answers: list[SavedAnswer],
) -> Candidate:
    for key, index, table in (("model", saved.model, models), ("gpu", saved.gpu, gpus)):
        if not 0 <= index < len(table):
            raise ShardscopeError(f"`{key}` is {quoted(index)}, but `{key}s` has no such entry.")
    if saved.launch is not None and not 0 <= saved.launch < len(launches):
        raise ShardscopeError(f"`launch` is {quoted(saved.launch)}, but `launches` has no such entry.")
    plan = make_plan(models[saved.model], gpu=gpus[saved.gpu], **dict(saved.options))
    launch = None if saved.launch is None else launches[saved.launch]
    if saved.asked:
        plan = with_answers(launch.predicted(plan) if launch else plan, answers)
    plan = launch.judged(plan) if launch else plan
    # A later release may name a weight differently, which is no reason to refuse the file.
    return Candidate(plan, saved.weight if saved.weight in plan.weights else "")


def _changes(letter: str, candidate: Candidate, saved: SavedCandidate) -> Iterator[str]:
    before, now = _outcome(**dict(saved.result)), _outcome(**result_of(candidate.plan))
    if before != now:
        yield f"When {letter} was saved, it was {before}. By this release's rules it is {now}."
    if saved.asked and not candidate.plan.by_engine:
        yield f"The file has no answer of an engine for {letter} as it is now read, so our rules judge it."
    if saved.weight != candidate.weight:
        yield f"{letter} has no weight {quoted(saved.weight)}, so its worst weight is drawn."


def _outcome(status: str, fits: bool | None, weight_bytes: int | None) -> str:
    size = f" at {gib(weight_bytes)} a rank" if weight_bytes else ""
    return f"{status}{size} and too big" if fits is False else f"{status}{size}"
