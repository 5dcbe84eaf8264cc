"""What `shardscope.pad` wrote, or would write."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from shardscope.planning.plan import Plan


@dataclass(frozen=True)
class Padded:
    plan: Plan
    """The launch has the new checkpoint as its model."""
    sizes: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    """Each field of the config that grew is given as it was and as it is."""
    path: Path | None = None
    """There is no path if nothing was written: in a dry run, or where nothing needs to change."""
    nbytes: int = 0
    error: float | None = None
    """The error of quantizing is the norm of the change over the norm of the weights."""
    notes: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        return {
            "path": self.path and str(self.path),
            "sizes": {name: list(sizes) for name, sizes in self.sizes.items()},
            "nbytes": self.nbytes,
            "error": self.error,
            "notes": list(self.notes),
            "plan": self.plan.to_dict(),
        }
