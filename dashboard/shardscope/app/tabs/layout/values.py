"""Gets the values for what is in sight: synthetic ones, or a checkpoint's once the visitor has asked for them."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import panel as pn

from shardscope.app.access import Access
from shardscope.app.ui.workers import on_server_loop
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
    """One read runs at a time, in a thread, since what was downloaded stays in this process."""

    def __init__(self, access: Access) -> None:
        self._access, self._turn = access, asyncio.Lock()
        self._latest: object = None
        self._opened: CheckpointValues | None = None
        self.checkpoint = ""
        """The visitor named this checkpoint. It is empty for synthetic values."""
        self._opened_as = ""

    def read(
        self, sight: Sight, dark: bool, show: Callable[[ValuesRead], object], *, download: bool = False
    ) -> None:
        """Call `show` with the answer, unless another read has been asked for by then."""
        self._latest = work = partial(self._read, self.checkpoint, sight, dark, download)
        if on_server_loop():
            pn.state.onload(partial(self._read_later, work, show))
        else:
            show(work())

    def stop(self) -> None:
        self._latest = None

    async def _read_later(self, work: Callable[[], ValuesRead], show: Callable[[ValuesRead], object]) -> None:
        async with self._turn:
            if work is self._latest:
                values_read = await asyncio.to_thread(work)
                if work is self._latest:
                    show(values_read)

    def _read(self, checkpoint: str, sight: Sight, dark: bool, download: bool) -> ValuesRead:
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
