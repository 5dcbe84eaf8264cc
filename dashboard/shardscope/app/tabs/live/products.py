"""What padding costs: the product of the plan's own shard, timed beside its alternatives."""

from collections.abc import Callable

import panel as pn

from shardscope.app.access import Access
from shardscope.app.selection import Selection
from shardscope.app.tabs.live import pane
from shardscope.app.tabs.live.parts import OWN_FORMAT, duration, lead
from shardscope.app.tabs.live.section import RunningSection
from shardscope.app.ui.kit import column, select, templates
from shardscope.core.formats import Format
from shardscope.kernels.live.shard_job import stand_in_note
from shardscope.kernels.products.alternatives import (
    MOST_ERROR,
    PRODUCT_FORMATS,
    TOKENS,
    Product,
    alternatives,
)
from shardscope.kernels.proof.strategies import gets_to_run
from shardscope.kernels.records import Progress

_FORMATS = {Format.of(kind).label: Format.of(kind) for kind in PRODUCT_FORMATS}
_INVITATION = "Multiplies tokens by one rank's shard: on a GPU's tensor cores, or in float32 on a CPU."
_HTML = templates(__file__, TOKENS=TOKENS, MOST_ERROR=MOST_ERROR, duration=duration)


class ProductsSection(RunningSection):
    def __init__(self, selection: Selection, access: Access) -> None:
        super().__init__(selection, access, "Time the products")
        self._format = select("Format", {name: name for name in (OWN_FORMAT, *_FORMATS)}, 190)
        self._format.param.watch(self.start_over, "value")
        self._table = pane()
        self.layout = column(pn.Row(self._format, *self.buttons, margin=0), self._status, self._table)

    def _work(self) -> Callable[[Progress], tuple[list[Product], str]]:
        plan, weight = self._selection.plan, self._placed.weight.name
        format = _FORMATS.get(self._format.value)

        def work(progress: Progress) -> tuple[list[Product], str]:
            from shardscope.kernels.products.timing import run_products

            return run_products(plan, weight, format, progress=progress)

        return work

    def _record(self, result: tuple[list[Product], str]) -> None:
        self._keep_timings(one.timing for one in result[0] if one.timing)

    def _draw(self) -> None:
        self._table.html = ""
        plan, weight, format = self._selection.plan, self._placed.weight, _FORMATS.get(self._format.value)
        products, method = self._result or ([], "")
        shards = [one.alternative for one in products] or alternatives(plan, weight.name, format)
        rows = {shard: [one for one in products if one.alternative == shard] for shard in shards}
        text = f"{method} The times are also on the Throughput tab." if products else _INVITATION
        sentences = ("" if gets_to_run(plan) else plan.verdict, text, "" if format else stand_in_note(weight))
        self._status.html = lead(" ".join(filter(None, sentences)), role="status")
        first = next((row for row in rows.values() if row and all(one.timing for one in row)), None)
        self._table.html = _HTML.products(
            f"{weight.name} at {plan.layout.label}", rows, first, bool(products)
        )
