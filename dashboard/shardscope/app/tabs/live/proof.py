"""The sharded layer under each strategy, side by side, against the unsharded result."""

from collections.abc import Callable
from functools import partial

import panel as pn

from shardscope.app.access import Access
from shardscope.app.selection import Selection
from shardscope.app.tabs.live import pane
from shardscope.app.tabs.live.parts import duration, footer, lead, mebibytes
from shardscope.app.tabs.live.section import RunningSection
from shardscope.app.ui.kit import card, column, select, templates
from shardscope.core.findings import Status
from shardscope.engines.options import DEFAULTS
from shardscope.figures.charts.heat import FULL_ERROR_PERCENT, proof_figure
from shardscope.figures.charts.parts import plot_pane
from shardscope.figures.theme import MARKS
from shardscope.installed.connection import operators_worker
from shardscope.kernels.live.shard_job import FEW_EXPERTS
from shardscope.kernels.proof.strategies import compare
from shardscope.kernels.records import Outcome, Progress, Proof
from shardscope.planning.plan import Plan

_HTML = templates(__file__)
MAP_HEIGHT = 340
EXPERT_CHOICES = {f"{FEW_EXPERTS} on a CPU, all on a GPU": 0, "1": 1, "16": 16, "64": 64}


class ProofSection(RunningSection):
    def __init__(self, selection: Selection, access: Access) -> None:
        super().__init__(selection, access, "Run proof")
        self._tokens = select(
            "Tokens run", {str(count): count for count in (1, 32, 256, 1024)}, 100, value=32
        )
        self._experts = select("Experts to run", EXPERT_CHOICES, 210)
        self._kernels = select("Products by", {"Our code": False, "vLLM's kernels": True}, 150)
        self._kernels.visible = operators_worker() is not None
        for control in (self._tokens, self._experts, self._kernels):
            control.param.watch(self.start_over, "value")
        self._card = card(padding="6px", margin=(4, 0))
        self._footer = pane()
        controls = pn.Row(self._tokens, self._experts, self._kernels, *self.buttons, margin=0)
        self._warning = pane(visible=False)
        self.layout = column(controls, self._warning, self._status, self._card, self._footer)

    def _fit_controls(self) -> None:
        placed = self._selection.weight_plan
        self._experts.disabled = not (placed and placed.weight.experts)

    def _arguments(self) -> tuple[Plan, str, int, int | None]:
        experts = self._experts.value or None
        return self._selection.plan, self._placed.weight.name, self._tokens.value, experts

    def _work(self) -> Callable[[Progress], Proof]:
        return partial(_prove, *self._arguments(), self._kernels.value)

    def _draw(self) -> None:
        proof: Proof | None = self._result
        self._card.visible, self._footer.html = False, ""
        self._warning.visible = False
        plan, weight, tokens, experts = self._arguments()
        comparison = compare(plan, weight)
        self._warning.param.update(html=_HTML.warning(comparison.warning), visible=bool(comparison.warning))
        strategies = comparison.strategies
        heads = pane(html=_HTML.heads(strategies, plan.release.label))
        layer = " and ".join(split.weight.name for split in strategies[0].layer)
        if proof is None:
            text = "Runs the layer rank by rank under each strategy, and compares its output with the unsharded one."
            self._card.objects = [heads, pane(html=_HTML.awaited(strategies))]
            notes = comparison.notes
        else:
            text = _conclusion(proof, plan.release.label)
            figure = proof_figure(proof, dark=self._selection.dark, height=MAP_HEIGHT)
            outcomes = pane(html=_HTML.outcomes(_result(one, proof) for one in proof.outcomes))
            self._card.objects = [heads, plot_pane(figure, margin=(4, 0)), outcomes]
            notes = (
                f"The maps show where the ranks' {proof.weight} differs from the checkpoint's: grey is exact, "
                f"and full red is {FULL_ERROR_PERCENT}% or more off. Lines are shard edges.",
                f"Measured here, on {proof.device}; times are summed over the ranks.",
                *proof.notes,
            )
        self._card.visible = True
        self._status.html = _HTML.status(layer, plan.layout.label, text)
        about = " ".join(notes) or "The weights are synthetic, with the checkpoint's shapes and format."
        self._footer.html = footer(
            proof_code(plan, weight, tokens, experts, self._kernels.value), "About this run", lead(about)
        )


def _prove(
    plan: Plan, weight: str, tokens: int, experts: int | None, by_engine: bool, progress: Progress
) -> Proof:
    from shardscope.kernels.proof.prove import run_proof

    return run_proof(
        plan, weight, tokens, experts, 0, None, False, progress, operators_worker() if by_engine else None
    )


def proof_code(plan: Plan, weight: str, tokens: int, experts: int | None, by_engine: bool = False) -> str:
    model = "config.json" if plan.model.unchanged.origin == "own" else plan.model.name
    what_if = "".join(f", {name}={value!r}" for name, value in plan.model.what_if.items())
    changed = {name: value for name, value in plan.chosen.items() if value != DEFAULTS.get(name, "")}
    options = "".join(f", {name}={value!r}" for name, value in changed.items())
    size = f", tokens={tokens}" + (f", experts={experts}" if experts else "")
    size += ", ask='vllm-env/bin/python'" if by_engine else ""
    return (
        f"import shardscope as ss\nmodel = ss.load_model({model!r}{what_if})\nplan = ss.plan(model{options})\n"
        f"proof = ss.prove(plan, {weight!r}{size})\nprint(proof)"
    )


def _conclusion(proof: Proof, engine: str) -> str:
    naive, own = proof["naive"], next((one for one in proof.outcomes if one.planned), None)
    if not proof.quantization_error:
        return "This layer is not quantized, so no split can cut a scale. Choose a format under What if to see one cut."
    rounding = f"Run as {proof.format}, quantizing alone costs {proof.quantization_error:.1%}."
    if naive.matches:
        return f"Here even the plain split meets the right scales. {rounding}"
    avoided = f"{engine} gets it right ({own.title.lower()}). " if own and own.matches else ""
    return f"{avoided}Split naively, it would run without an error and be {naive.error:.0%} off. {rounding}"


def _result(outcome: Outcome, proof: Proof) -> tuple[str, Status, str, dict[str, str]]:
    if outcome.matches and proof.warning and proof["naive"].matches:
        status, mark, word = Status.UNKNOWN, "=", "Matches"  # no tick, since it mends nothing that was wrong
    elif outcome.matches:
        status, mark, word = Status.ALIGNED, MARKS[Status.ALIGNED], "Matches"
    elif outcome.strategy == "requantized":
        status, mark, word = Status.PADDED, "≈", "Close"
    else:
        status, mark, word = Status.REFUSED, MARKS[Status.REFUSED], "Wrong"
    small = f"{outcome.error:.0e}" if outcome.error else "0"
    facts = {
        "Output error": f"{outcome.error:.1%}" if outcome.error >= 0.001 else small,
        "Size on a rank": mebibytes(outcome.rank_bytes),
        "Prepare": duration(outcome.prepare_ms * 1e3),
        "Run": duration(outcome.run_ms * 1e3),
    }
    return outcome.title, status, f"{mark} {word}", facts
