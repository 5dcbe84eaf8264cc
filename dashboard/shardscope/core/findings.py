"""What happens to a weight or a launch, and why."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any


class Status(StrEnum):
    """Ordered from best to worst. A known failure outranks what we cannot tell."""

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


@dataclass(frozen=True, slots=True)
class Finding:
    """One rule met by one weight, or by the whole launch when `weight` is None."""

    rule: str
    status: Status
    weight: str | None
    size: int | None
    multiple: int | None
    message: str
    engine_error: str | None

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
