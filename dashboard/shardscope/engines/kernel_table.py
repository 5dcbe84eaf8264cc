"""Kernel choice as data: for each engine and format, the kernels in the order that the engine tries them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, TypeVar

from shardscope.engines import rules
from shardscope.engines.backends import AUTO
from shardscope.engines.kernels import KERNEL_NAMES, Clause
from shardscope.engines.layer_state import Experts, LayerState
from shardscope.engines.releases import Releases

_State = TypeVar("_State", LayerState, Experts)


@dataclass(frozen=True, slots=True)
class Kernel:
    """A kernel has several rows if its place or its needs differ between GPUs or releases."""

    name: str
    """The name is spelled as in the engine's back-end flag."""
    sms: tuple[int, ...]
    releases: tuple[Releases, ...] = ()
    """The row holds in all releases if none is named."""
    accepts: tuple[Clause, ...] = ()
    prepares: tuple[Clause, ...] = ()
    """These steps pad, refine or check once the kernel is chosen. A step that returns True is the last."""
    source: str = ""

    def takes(self, layer: LayerState | Experts) -> bool:
        return (
            layer.launch.gpu.sm in self.sms
            and (not self.releases or layer.release.within(self.releases))
            and all(holds(layer) for holds in self.accepts)
        )


@dataclass(frozen=True, slots=True)
class KernelTable:
    title: str
    _: KW_ONLY
    kinds: tuple[str, ...]
    """An engine's first table for a format's kind whose `when` holds is the one that applies."""
    when: tuple[Clause, ...] = ()
    source: str
    family: str = ""
    """`family` is the format's name in the engine's errors."""
    checks: tuple[Callable[[Any], object], ...] = ()
    """The checks come before a kernel is chosen. One that returns True is a refusal that leaves nothing to choose."""
    kernels: tuple[Kernel, ...]
    prepares: tuple[Clause, ...] = ()
    """These steps come before the chosen kernel's own."""
    forcible: bool = True
    """The back-end flag has a say."""
    ignored: tuple[str, ...] = ()
    """The flag is ignored if it names one of these back ends."""
    unfit: tuple[str, ...] = ()
    """The engine has these back ends for the format, but they take no layer on a modelled GPU."""
    unmodelled: tuple[str, ...] = ()
    unmodelled_in: Mapping[str, tuple[Releases, ...]] = field(default_factory=dict)
    gaps: Mapping[tuple[int, ...], tuple[Releases, ...]] = field(default_factory=dict)
    """On these compute capabilities, the choice of these releases is not modelled."""

    def covers(self, layer: LayerState | Experts) -> bool:
        sm = layer.launch.gpu.sm
        in_gap = any(sm in sms and layer.release.within(releases) for sms, releases in self.gaps.items())
        return not in_gap and any(sm in row.sms for row in self.kernels)

    def first(self, layer: LayerState | Experts, forced: str = AUTO) -> Kernel | None:
        for row in self.kernels:
            if (forced == row.name or (forced == AUTO and layer.may_use(row.name))) and row.takes(layer):
                return row
        return None

    def knows(self, backend: str) -> bool:
        return backend in self.unfit or any(row.name == backend for row in self.kernels)

    def leaves_out(self, backend: str, layer: LayerState | Experts) -> bool:
        return backend in self.unmodelled or layer.release.within(self.unmodelled_in.get(backend, ()))


def select_kernel(
    layer: _State, tables: Sequence[KernelTable], choose: Callable[[_State, KernelTable], Kernel | None]
) -> None:
    """Choose and prepare the layer's kernel. `choose` applies the back-end flag, and reports why if none fits."""
    kind, variables = layer.format.kind, layer.launch.passed.variables
    table = next((t for t in tables if kind in t.kinds and all(holds(layer) for holds in t.when)), None)
    if table and _run(table.checks, layer):
        return
    if table is None or not table.covers(layer):
        what = f"{layer.release.label}'s kernels for {layer.format.label} on this GPU"
        layer.report(rules.UNMODELLED, what=what)
    elif variables and not table.first(layer) and any(row.takes(layer) for row in table.kernels):
        what = f"variables that leave {layer.format.label} none of its kernels here"
        layer.report(rules.UNMODELLED, what=what)
    elif kernel := choose(layer, table) if table.forcible else table.first(layer):
        layer.use(KERNEL_NAMES[kernel.name])
        _run(table.prepares + kernel.prepares, layer)


def _run(steps: Iterable[Callable[[Any], object]], layer: LayerState | Experts) -> bool:
    return any(step(layer) for step in steps)
