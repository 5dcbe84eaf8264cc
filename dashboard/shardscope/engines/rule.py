"""A rule is one record. Verdicts, the diagnosis of pasted errors and the docs all read it."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from enum import IntEnum

from shardscope.core.findings import Need, Status
from shardscope.engines.releases import Release, Releases


class Stage(IntEnum):
    """The engine meets a rule at one stage. Of two refusals, the user sees the earlier."""

    FORMAT = 0
    CONFIG = 1
    BUILD = 2
    LOAD = 3
    PROCESS = 4
    SERVE = 5


def not_a_multiple(size: int, multiple: int) -> bool:
    return size % multiple != 0


def exceeds(size: int, limit: int) -> bool:
    return size > limit


@dataclass(frozen=True, eq=False)
class Rule:
    """`message` is ours and `error` the engine's. Both are templates.

    {weight} is the weight's name; {share} what a rank gets, such as '1536 / 8 = 192 rows a rank';
    {change} what padding does; {size} and {multiple} the numbers given to `breaks`.
    """

    id: str
    """The id may be vLLM's and SGLang's, with a slash between."""
    _: KW_ONLY
    status: Status
    releases: tuple[Releases, ...]
    sms: tuple[int, ...] = ()
    """The rule holds on all compute capabilities if none is named."""
    source: str
    message: str
    error: str | None = None
    stage: Stage = Stage.BUILD
    breaks: Callable[[int, int], bool] = not_a_multiple
    needs: Need | None = Need.MULTIPLE
    """`needs` tells how to draw the numbers, where the rule is reported with any on a weight."""
    layer: str = "a weight"
    """`layer` stands for {weight} when an error is explained without its model."""
    multiple: int | None = None
    """`multiple` explains an error that does not print its multiple."""
    plain: str | None = None
    """`plain` explains the error without a model, where `message` needs numbers that the error lacks."""
    symptom: bool = False
    """The error is a later effect of the rule with the same id, so no plan predicts its text."""
    only_explained: bool = False
    """No plan meets the rule, but its error is recognised."""

    def __post_init__(self) -> None:
        RULES.append(self)

    @property
    def predicted(self) -> bool:
        return not (self.symptom or self.only_explained)

    def id_in(self, engine: str) -> str:
        return self.id.split("/")[0 if engine == "vllm" else -1]

    def holds_in(self, release: Release) -> bool:
        return release.within(self.releases)


RULES: list[Rule] = []
"""RULES holds the rules of the modules imported so far. `engine.all_rules` has them all."""
