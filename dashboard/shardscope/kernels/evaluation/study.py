"""Which weights of a model are quantized and cut, in which ways, and what the engine makes of that.

This module imports no torch, so the page can draw a study before it is run.
"""

from dataclasses import dataclass

from shardscope.core.errors import ShardscopeError
from shardscope.core.findings import Status
from shardscope.core.numbers import listed
from shardscope.kernels.proof.strategies import Strategy, misread, strategies_for, with_partner
from shardscope.model.weights import Parallel, Role, Weight
from shardscope.planning.plan import Plan
from shardscope.sharding.geometry import Split

EXAMPLE_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
EXAMPLE_PROMPT = "Why is the sky blue?"
ANSWER_TOKENS = 40
ORIGINAL, WHOLE = "original", "whole"
_MLPS = (Role.MLP, Role.SHARED, Role.EXPERTS)
USUAL_TP_SIZES = (1, 2, 3, 4, 6, 8, 12, 16, 32)


@dataclass(frozen=True, slots=True)
class Answer:
    """The fields are the columns of `evaluate`. The scores are None until the model has finished."""

    text: str
    kl: float | None = None
    same_token: float | None = None
    weight_error: float | None = None


@dataclass(frozen=True, slots=True)
class Study:
    plan: Plan
    layers: tuple[tuple[Strategy, ...], ...]
    """Each kind of MLP in the model has its strategies. The kind that fares worst comes first."""

    @property
    def strategies(self) -> dict[str, Strategy]:
        """Return each strategy as it applies to the first kind of MLP that has it."""
        found: dict[str, Strategy] = {}
        for strategies in self.layers:
            found |= {one.name: one for one in strategies if one.name not in found}
        return found

    @property
    def weights(self) -> list[Weight]:
        return [split.weight for naive, *_ in self.layers for split in naive.layer if split.block]

    def split(self, strategy: str, weight: Weight) -> Split:
        """Return the weight's split under a strategy, or the plain one if it has none, as a dense MLP under EP."""
        chosen = (next((one for one in each if one.name == strategy), each[0]) for each in self.layers)
        return next(split for one in chosen for split in one.layer if split.weight.name == weight.name)

    @property
    def engine_note(self) -> str:
        """Say what the engine does with such an MLP, and that the rest of the model is left alone."""
        plan, strategies = self.plan, self.layers[0]
        engine, cut = plan.release.label, any(map(misread, strategies[0].layer))
        placed = max(
            (plan.weights[s.weight.name] for s in strategies[0].layer), key=lambda p: p.status.severity
        )
        why = f": {placed.findings[0].message}." if placed.findings else "."
        if own := next((one for one in strategies if one.planned), None):
            does = f"{engine} loads such an MLP, {own.title.lower()}" + (why if own.name != "naive" else ".")
        elif placed.status is Status.REFUSED:
            does = f"{engine} refuses such an MLP{why}"
            does += " The naive answer is what that refusal protects you from." if cut else ""
        elif placed.status is Status.UNSAFE:
            does = f"{engine} does not refuse such an MLP, but it is unsafe{why}"
        else:
            does = f"What {engine} does with such an MLP is not known{why}"
        whole = "Only the MLPs are quantized and cut, without calibration"
        if any(one.split is None for one in plan.weights.values()):
            whole += f"; the rest of this model could not be split {plan.layout.tp} ways"
        return f"{does} {whole}."


def study_of(plan: Plan) -> Study:
    """Make the study of a plan whose 16-bit model got its format from `load_model(quantize=)`."""
    model, tp = plan.model, plan.layout.tp
    if not model.described:
        raise ShardscopeError(
            f"Shardscope does not describe {model.architecture or model.name}, so it cannot tell how it is cut."
        )
    downs = [one for one in plan.weights.values() if one.weight.role in _MLPS]
    downs = [one for one in downs if one.weight.parallel is Parallel.ROW]
    if uneven := next((one.weight for one in downs if one.split is None), None):
        sizes = [size for size in USUAL_TP_SIZES if not any(one.weight.columns % size for one in downs)]
        raise ShardscopeError(
            f"tp must divide the MLP's width of {uneven.columns}, as {listed(sizes)} do, and {tp} does not."
        )
    pairs = [with_partner(plan, one) for one in downs]
    pairs = [pair for pair in pairs if any(one.weight.format.quantized for one in pair)]
    if not pairs:
        raise ShardscopeError(f"No MLP of {model.name} is quantized, so there is nothing to compare.")
    pairs.sort(key=lambda pair: [-max(one.status.severity for one in pair), -pair[0].weight.experts])
    return Study(plan, tuple(strategies_for(pair, credited=True) for pair in pairs))
