"""What happens to a weight or a launch, and why."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from typing import Any


class Status(StrEnum):
    """The statuses are ordered from best to worst. A known failure outranks what we cannot tell."""

    ALIGNED = "aligned"
    REFINED = "refined"
    PADDED = "padded"
    UNKNOWN = "unknown"
    UNSAFE = "unsafe"
    REFUSED = "refused"

    @property
    def severity(self) -> int:
        return _SEVERITY[self]

    @property
    def loads(self) -> bool:
        return self.severity <= Status.PADDED.severity


_SEVERITY = {status: rank for rank, status in enumerate(Status)}


def worst(statuses: Iterable[Status]) -> Status:
    return max(statuses, key=_SEVERITY.__getitem__, default=Status.ALIGNED)


class Start(StrEnum):
    """These rules concern what happens once the shapes of the weights are accepted."""

    FLAG = "START-FLAG"
    DCP = "START-DCP"
    NODES = "START-NODES"
    CONTEXT = "START-CONTEXT"
    FRACTION = "START-FRACTION"
    """The memory fraction leaves too little outside it."""
    WEIGHTS = "START-WEIGHTS"
    """The weights alone are more than the fraction allows."""
    ROOM = "START-ROOM"
    """The cache has no room, or too little for the engine to start."""
    STATES = "START-STATES"
    """There are fewer recurrent states than `max_num_seqs`."""
    REQUESTS = "START-REQUESTS"
    """The engine comes up, but cannot serve the requests that were asked for."""
    MARGIN = "START-MARGIN"
    """The room is within the estimate's error of what is needed. Only this one is unknown, not refused."""

    def finding(self, message: str) -> "Finding":
        status = Status.UNKNOWN if self is Start.MARGIN else Status.REFUSED
        return Finding(self, status, None, None, None, message, None)


LOGGED_LACK_OF_MEMORY = frozenset(
    {"LOG-CONTEXT", "LOG-CACHE", "LOG-STATES", "LOG-BUSY", "LOG-OOM", "LOG-OOM-WARMUP"}
)
"""By these rules, a log shows that a GPU's memory fell short."""


class Need(Enum):
    """A Need tells what a finding's `size` and `multiple` say about its weight."""

    EQUAL_SHARES = auto()
    """The whole weight's `size` units must be shared out by `multiple` ranks."""
    MULTIPLE = auto()
    """A rank's `size` rows or columns must be a multiple of `multiple`."""
    GATE = auto()
    """The same holds as for MULTIPLE, and the code that pads them looks for a gate, which the weight lacks."""


@dataclass(frozen=True, slots=True)
class Finding:
    """A Finding is one rule, met by one weight, or by the whole launch when `weight` is None."""

    rule: str
    status: Status
    weight: str | None
    size: int | None
    multiple: int | None
    message: str
    engine_error: str | None
    needs: Need | None = field(default=None, repr=False, compare=False)
    """`needs` is None if the numbers are no dimension of the weight, or there are none."""
    unit: str = field(default="", repr=False, compare=False)
    """`unit` names what `size` counts, such as 'columns' or 'KV heads'."""

    def to_dict(self) -> dict[str, Any]:
        return {
            "rule": self.rule,
            "status": self.status.value,
            "weight": self.weight,
            "size": self.size,
            "multiple": self.multiple,
            "message": self.message,
            "engine_error": self.engine_error,
        }
