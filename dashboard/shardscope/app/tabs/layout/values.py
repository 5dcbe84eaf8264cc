"""Gets the values for what is in sight: synthetic ones, or a checkpoint's once the visitor has asked for them."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from shardscope.app.access import Access
from shardscope.core.errors import ShardscopeError
from shardscope.figures.matrix.heat import Heat, heat_of, regions_of
from shardscope.figures.sight import Sight
from shardscope.figures.theme import palette

if TYPE_CHECKING:
    from shardscope.kernels.live.tile_values import CheckpointValues


@dataclass(frozen=True)
class ValuesRead:
    """With no `heat`, the geometry is drawn alone, and the other fields say why."""

    heat: Heat | None = None
    problem: str = ""
    to_download: int = 0
    waiting: bool = False


class ValueReader:
    """The reader keeps the checkpoint that it opened last, with what it has downloaded."""

    def __init__(self, access: Access) -> None:
        self._access = access
        self._opened: CheckpointValues | None = None
        self._opened_as = ""

    def read(self, checkpoint: str, sight: Sight, dark: bool, download: bool) -> ValuesRead:
        """Without a `checkpoint`, the values are synthetic."""
        from shardscope.kernels.live.tile_values import CheckpointValues, SyntheticValues  # It imports torch.

        try:
            if not checkpoint:
                self._opened = None
                return ValuesRead(heat_of(sight, SyntheticValues(), palette(dark)))
            if self._opened is None or self._opened_as != checkpoint:
                store = self._access.open_store(checkpoint)
                self._opened, self._opened_as = CheckpointValues(store), checkpoint
            missing = self._opened.missing(regions_of(sight))
            if missing and not download:
                return ValuesRead(to_download=sum(size for _, _, size in missing))
            self._opened.download(missing)
            return ValuesRead(heat_of(sight, self._opened, palette(dark)))
        except ShardscopeError as error:
            return ValuesRead(problem=str(error))
