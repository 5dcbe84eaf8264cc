"""The MLP weights of a loaded model, as the ranks would hold them under each strategy."""

import copy
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from shardscope.checkpoints.matrices import TOWER, plain_name
from shardscope.core.errors import ShardscopeError
from shardscope.kernels.evaluation.study import ORIGINAL, WHOLE, Study
from shardscope.kernels.proof.sharded_layer import as_held, decode, store
from shardscope.kernels.records import Progress
from shardscope.model.weights import Parallel, Role, Weight

_PROJECTION = re.compile(
    r"(\d+)\.(.*)\b(gate_up_proj|gate_proj|up_proj|down_proj|input_linear|output_linear)"
)


@dataclass(frozen=True, eq=False)
class MlpParameter:
    """A target is a parameter that holds one or two parts of a weight, in whatever order Transformers keeps them."""

    parameter: nn.Parameter
    weight: Weight
    fused: bool
    transposed: bool
    interleaved: bool

    def parts(self, values: Tensor) -> list[Tensor]:
        """Return views [..., N, K] of a tensor that is shaped like the parameter."""
        values = values.mT if self.transposed else values
        if not self.fused:
            return [values]
        return [values[..., ::2, :], values[..., 1::2, :]] if self.interleaved else list(values.chunk(2, -2))

    def joined(self, parts: Iterable[Tensor]) -> Tensor:
        values = torch.empty_like(self.parameter)
        for view, part in zip(self.parts(values), parts, strict=True):
            view.copy_(part)
        return values


def targets_in(network: nn.Module, study: Study) -> list[MlpParameter]:
    """Find every weight of the study, or fail: a weight left out would make a strategy look better than it is."""
    targets = list(_candidates(network, study.weights))
    for weight in study.weights:
        parts = [part for one in targets if one.weight is weight for part in one.parts(one.parameter)]
        shape = *([weight.experts] if weight.experts else []), weight.parts[0].rows, weight.columns
        if [part.shape for part in parts] != [shape] * len(weight.parts) * weight.count:
            raise ShardscopeError(
                f"Transformers does not hold {weight.name} of {study.plan.model.name} in the shape {shape}."
            )
    return targets


def _candidates(network: nn.Module, weights: list[Weight]) -> Iterator[MlpParameter]:
    for name, parameter in network.named_parameters():
        found = _PROJECTION.search(plain_name(name.removesuffix(".weight")))
        if not found or found.end() < len(found.string) or TOWER.search(name):
            continue
        layer, parent, projection = int(found[1]), found[2], found[3]
        role = Role.EXPERTS if parameter.ndim == 3 else Role.SHARED if "shared" in parent else Role.MLP
        parallel = Parallel.ROW if projection in ("down_proj", "output_linear") else Parallel.COLUMN
        holder = network.get_submodule(name.rpartition(".")[0])
        for weight in weights:
            if (weight.role, weight.parallel) == (role, parallel) and layer in weight.layers:
                # Llama 4 keeps its experts as [E, K, N] and does not say so.
                transposed = getattr(holder, "is_transposed", type(holder).__name__ == "Llama4TextExperts")
                fused = projection in ("gate_up_proj", "input_linear")
                yield MlpParameter(
                    parameter, weight, fused, transposed, not getattr(holder, "is_concatenated", True)
                )


def networks_of(study: Study, network: nn.Module, progress: Progress) -> dict[str, nn.Module]:
    """Return a network for each strategy. They share every tensor that is equal, and are one object if all are."""
    targets = targets_in(network, study)
    changed: dict[str, list[Tensor]] = {name: [] for name in (WHOLE, *study.strategies)}
    for index, target in enumerate(targets):
        progress(index / len(targets), f"Quantizing and cutting matrix {index + 1} of {len(targets)}")
        stored = [store(part.contiguous(), target.weight.format) for part in target.parts(target.parameter)]
        changed[WHOLE].append(whole := target.joined(map(decode, stored)))
        for name in study.strategies:
            held = target.joined(as_held(name, study.split(name, target.weight), part) for part in stored)
            changed[name].append(whole if torch.equal(held, whole) else held)

    networks, made = {ORIGINAL: network}, {}
    for name, tensors in changed.items():
        if (key := tuple(map(id, tensors))) not in made:
            memo = {id(parameter): parameter for parameter in network.parameters()}
            memo |= {
                id(one.parameter): nn.Parameter(new, False) for one, new in zip(targets, tensors, strict=True)
            }
            made[key] = copy.deepcopy(network, memo)
        networks[name] = made[key]
    return networks


def weight_error(original: nn.Module, other: nn.Module) -> float:
    pairs = [
        (old, new)
        for old, new in zip(original.parameters(), other.parameters(), strict=True)
        if old is not new
    ]
    sizes = sum(float(old.norm()) ** 2 for old, _ in pairs)
    return (sum(float((new - old).norm()) ** 2 for old, new in pairs) / (sizes or 1)) ** 0.5
