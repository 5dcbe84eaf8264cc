"""The state of one weight while an engine's rules are applied to it."""

from typing import Any

from shardscope.core.findings import Finding, Status, worst
from shardscope.core.formats import Block
from shardscope.core.numbers import ceil_div, quotient, round_up
from shardscope.engines.launch import Launch
from shardscope.engines.placement import Footprint, Placement
from shardscope.engines.rule import Rule, Stage
from shardscope.engines.variables import allows
from shardscope.model.weights import Parallel, Weight
from shardscope.sharding.geometry import Split, WeightAxis


class Findings:
    """Findings collects what rules find, about the whole launch or (in a LayerState) about one weight."""

    def __init__(self, launch: Launch, name: str | None = None) -> None:
        self.launch, self.release, self.name = launch, launch.release, name
        self.found: list[tuple[Stage, Finding]] = []

    def check(self, rule: Rule, size: int, multiple: int, **words: Any) -> bool:
        """Report `rule` if the numbers break it."""
        return rule.breaks(size, multiple) and self.report(rule, size, multiple, **words)

    def report(self, rule: Rule, size: int | None = None, multiple: int | None = None, **words: Any) -> bool:
        """Report `rule` if this release has it on this GPU."""
        if not rule.holds_in(self.release) or (rule.sms and self.launch.gpu.sm not in rule.sms):
            return False
        words = {"weight": self.name, "size": size, "multiple": multiple, **self.words(size, words), **words}
        error = rule.error and rule.error.format_map(words)
        message = rule.message.format_map(words)
        drawn = (rule.needs, words["unit"]) if self.name and size and rule.needs else (None, "")
        about = rule.id_in(self.release.engine), rule.status, self.name
        self.found.append((rule.stage, Finding(*about, size, multiple, message, error, *drawn)))
        return True

    def words(self, size: int | None, given: dict[str, Any]) -> dict[str, Any]:
        return {}

    @property
    def refused(self) -> bool:
        return any(finding.status is Status.REFUSED for _, finding in self.found)

    def placement(self, weight: Weight, ranks_per_copy: int, *, judged: bool) -> Placement:
        """Return the placement. Its status is at best unknown unless the rules that matter are modelled (`judged`)."""
        findings, status = self._outcome(judged)
        return Placement(weight, None, None, findings, Status.REFUSED if judged and not findings else status)

    def _outcome(self, judged: bool) -> tuple[tuple[Finding, ...], Status]:
        least = Status.ALIGNED if judged else Status.UNKNOWN
        if not self.found:
            return (), least
        ordered = sorted(self.found, key=lambda entry: (-entry[1].status.severity, entry[0]))
        findings = tuple(finding for _, finding in ordered)
        return findings, worst([least, *(finding.status for finding in findings)])


class LayerState(Findings):
    def __init__(self, launch: Launch, split: Split) -> None:
        super().__init__(launch, split.weight.name)
        self.weight: Weight = split.weight
        self.format = split.weight.format
        self.even = self.split = split
        self.kernel: str | None = None
        self.scale_store: tuple[int, int] | None = None
        """A kernel may keep scales in a form of its own: for so many columns of a row, so many bytes."""
        self.extra_bytes = 0
        """The engine derives this much from one matrix, and keeps it beside it."""

    @property
    def n(self) -> int:
        return self.split.shape[0]

    @property
    def k(self) -> int:
        return self.split.shape[1]

    @property
    def splits_k(self) -> bool:
        return self.split.axis == "columns"

    @property
    def part_rows(self) -> list[int]:
        return [cut.step for cut in self.even.rows]

    @property
    def own_axis(self) -> WeightAxis:
        return "columns" if self.weight.parallel is Parallel.ROW else "rows"

    def words(self, size: int | None, given: dict[str, Any]) -> dict[str, Any]:
        axis = given.get("axis", self.own_axis)
        layer = self.weight.layers[0] if self.weight.layers else 0
        module = self.weight.fused_module.format(layer)
        return {"share": self._share(size, axis), "unit": axis, "module": module}

    def _share(self, size: int | None, axis: WeightAxis) -> str:
        for cut in self.even.rows if axis == "rows" else (self.even.columns,):
            if cut.step == size and cut.total != size:
                return f"{quotient(cut.total, cut.total // size)} {axis} a rank"
        sliced = self.even.axis == axis
        if sliced and axis == "rows" and len(self.even.rows) > 1 and size == self.n:
            return f"{size} rows a rank over its {len(self.even.rows)} parts"
        return f"{size} {axis} a rank" if sliced else f"{size} {axis}"

    def may_use(self, kernel: str) -> bool:
        """Tell whether the launch's variables leave this kernel switched on."""
        return allows(self.launch, kernel, self.format.kind, experts=self.weight.experts > 0)

    def use(self, kernel: str) -> None:
        self.kernel = kernel

    def pad(self, rule: Rule, *, part_rows: int = 1, rows: int = 1, columns: int = 1) -> None:
        """Append zeros up to these multiples: of each part's rows, of all rows together, and of the columns."""
        before, part = self.split, self.split.rows[0].allocated
        padded = before.padded_to(part_rows=round_up(part, part_rows) if part_rows > 1 else 0)
        padded = padded.padded_to(rows=round_up(padded.shape[0], rows), columns=round_up(self.k, columns))
        if padded is before or not rule.holds_in(self.release):
            return
        by_part = part % part_rows != 0
        steps = {"rows": (part, part_rows) if by_part else (self.n, rows), "columns": (self.k, columns)}
        changes = [
            (axis, size, multiple)
            for axis, (size, multiple) in sorted(steps.items(), key=lambda step: step[0] != self.own_axis)
            if size % multiple
        ]
        change = " and ".join(f"{n} + {-n % by} = {round_up(n, by)} {axis}" for axis, n, by in changes)
        axis, size, multiple = changes[0]
        self.report(rule, size, multiple, axis=axis, change=change, kernel=self.kernel)
        self.split = padded

    def refine(self, rule: Rule, block: Block, size: int, multiple: int) -> None:
        self.split = self.split.refined_to(block)
        self.report(rule, size, multiple, grid=f"{block[0]}×{block[1]}")

    def placement(self, weight: Weight, ranks_per_copy: int, *, judged: bool) -> Placement:
        footprint = self._footprint(ranks_per_copy)
        return Placement(self.weight, self.split, self.kernel, *self._outcome(judged), footprint)

    def _footprint(self, ranks_per_copy: int) -> Footprint:
        weight, format, split = self.weight, self.format, self.split
        rows = sum(cut.total * cut.copies // split.tp_size for cut in self.even.rows)
        columns = self.even.columns.step
        values, scales = format.value_bytes(rows, columns), self._scale_bytes(rows, columns)
        padding = format.value_bytes(*split.shape) + self._scale_bytes(*split.shape) - values - scales
        share = weight.rows * weight.columns / ranks_per_copy
        unique = 1 if weight.experts else share / max(1, rows * columns)
        own_values, own_scales = (round(size * min(1, unique)) for size in (values, scales))
        copies = values + scales - own_values - own_scales + self.extra_bytes
        matrices = ceil_div(weight.experts, split.ep_size) or 1
        return Footprint().plus(Footprint(own_values, own_scales, padding, copies), matrices)

    def _scale_bytes(self, rows: int, columns: int) -> int:
        if self.scale_store:
            span, size_bytes = self.scale_store
            return rows * ceil_div(columns, span) * size_bytes
        return self.format.scale_bytes(rows, columns, self.split.block)


class Experts:
    """The engines treat the up and down weights of a layer of experts as one."""

    def __init__(self, up: LayerState, down: LayerState) -> None:
        self.up, self.down, self.layers = up, down, (up, down)
        self.launch, self.release, self.format = up.launch, up.release, up.format
        self.tp_size, self.ep_size = up.split.tp_size, up.split.ep_size
        self.width, self.hidden = down.k, up.k
        """These are an expert's intermediate size on a rank, and the size of its input, before any padding."""
        self.block = up.format.block or (1, 1)
        self.gated = len(up.weight.parts) == 2

    def may_use(self, kernel: str) -> bool:
        return self.up.may_use(kernel)

    def use(self, kernel: str) -> None:
        self.up.kernel = self.down.kernel = kernel

    def check_width(self, rule: Rule, multiple: int) -> None:
        for layer in self.layers:
            layer.check(rule, self.width, multiple)

    def report(self, rule: Rule, size: int | None = None, multiple: int | None = None, **words: Any) -> bool:
        self.up.report(rule, size, multiple, **words)
        return self.down.report(rule, size, multiple, **words)

    def pad(self, rule: Rule, width: int = 1, hidden: int = 1) -> None:
        """Pad to these multiples of the intermediate and hidden sizes, gate and up each on its own."""
        self.up.pad(rule, part_rows=width, columns=hidden)
        self.down.pad(rule, rows=hidden, columns=width)

    def recut(self, rule: Rule, multiple: int) -> None:
        """Give each rank the next whole multiple of the checkpoint's rows, until they run out."""
        step = round_up(self.width, multiple)
        filled = ceil_div(self.width * self.tp_size, step)
        empty = range(filled, self.tp_size)
        if len(empty) > 2:
            zeros = f"ranks {empty[0]} to {empty[-1]} hold only zeros"
        elif len(empty) == 2:
            zeros = f"ranks {empty[0]} and {empty[1]} hold only zeros"
        else:
            zeros = f"rank {empty[0]} holds only zeros" if empty else "the last rank is filled up with zeros"
        for layer in self.layers:
            layer.report(rule, self.width, multiple, step=step, zeros=zeros, kernel=layer.kernel)
            layer.split = layer.split.recut(step)
