"""Which stored matrices are which of the model's weights, draft layers included, and how each has to grow."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from shardscope.advice.padding import MLP_ROLES
from shardscope.checkpoints.matrices import TOWER, Matrix, plain_name
from shardscope.core.errors import ShardscopeError
from shardscope.model.tensor_check import ways_to_store
from shardscope.model.weights import Model, Parallel, Role, Weight

_EXPERT_NUMBER = re.compile(r"(?<=experts\.)\d+(?=\.)")
_LAYER_NUMBER = re.compile(r"layers\.(\d+)\.")
# They lie beside the experts, and none of their sizes is an MLP's width.
_ROUTING = {
    "gate",
    "gate_bias",
    "router",
    "router_bias",
    "expert_bias",
    "e_score_correction_bias",
    "moe_statics",
    "per_expert_scale",
    "routed_expert_norm",
    "shared_expert_gate",
}
_PROJECTION = re.compile(r"(gate_up|gate|up|down)_proj$")


@dataclass(frozen=True, slots=True)
class Target:
    matrix: Matrix
    weight: Weight
    padded: Weight
    parts: int
    """The matrix holds this many of the weight's parts, one after the other."""
    block: str
    """`block` is the module around the matrix, such as a layer's `mlp`, in plain spelling."""

    @property
    def grows_rows(self) -> bool:
        return self.weight.parallel is not Parallel.ROW

    @property
    def width(self) -> int:
        return self.weight.parts[0].rows if self.grows_rows else self.weight.columns

    @property
    def new_width(self) -> int:
        return self.padded.parts[0].rows if self.grows_rows else self.padded.columns

    @property
    def grows(self) -> bool:
        return self.new_width != self.width


def find_targets(model: Model, padded: Model, modules: Mapping[str, Matrix]) -> dict[str, Target]:
    """Return the targets by module, and refuse whatever padding might silently break."""
    new = {weight.name: weight for weight in padded.weights}
    known = _by_ending(model)
    targets = {}
    for module, matrix in modules.items():
        name = plain_name(module)
        words = _EXPERT_NUMBER.sub("0", name).split(".")
        start = next((n for n in range(len(words)) if ".".join(words[n:]) in known), None)
        if start is None or not matrix.is_matrix or TOWER.search(module):
            continue
        choices = known[".".join(words[start:])]
        layer = int(found[1]) if (found := _LAYER_NUMBER.match(name)) else None
        weight, parts = next((choice for choice in choices if layer in choice[0].layers), choices[0])
        targets[module] = Target(matrix, weight, new[weight.name], parts, ".".join(words[: start + 1]))
    _check_all_found(model, new, targets)
    _check_neighbours(modules, targets)
    return targets


def _by_ending(model: Model) -> dict[str, list[tuple[Weight, int]]]:
    """Key the weights by what follows the layer's number, since a draft layer has a number or a prefix of its own."""
    known: dict[str, list[tuple[Weight, int]]] = {}
    for weight in model.weights:
        for way in ways_to_store(weight) if weight.role not in (Role.VISION, Role.VOCAB) else ():
            for module, _ in way:
                ending = plain_name(module).partition("{}.")[2]
                known.setdefault(ending, []).append((weight, len(weight.parts) if len(way) == 1 else 1))
    return known


def _check_all_found(model: Model, new: Mapping[str, Weight], targets: Mapping[str, Target]) -> None:
    found = {target.weight.name for target in targets.values()}
    for weight in model.weights:
        if (weight.parts, weight.columns) == (new[weight.name].parts, new[weight.name].columns):
            continue
        if weight.role not in MLP_ROLES:
            raise ShardscopeError(f"That would change {weight.name}, and only an MLP can be padded safely.")
        if weight.name not in found:
            module = weight.modules[0].format(*weight.layers[:1]) if weight.modules else weight.name
            raise ShardscopeError(
                f"{weight.name} has to be padded, but no tensor is named like {module}.weight."
            )


def _check_neighbours(modules: Mapping[str, Matrix], targets: Mapping[str, Target]) -> None:
    """A norm or a scale that follows the width would be left at the old one."""
    growing = [target for target in targets.values() if target.grows]
    blocks, widths = {target.block for target in growing}, {target.width for target in growing}
    for module, matrix in modules.items():
        if module in targets or TOWER.search(module):
            continue
        for tensor in matrix.tensors.values():
            words = plain_name(tensor.name).split(".")
            inside = any(".".join(words[:stop]) in blocks for stop in range(len(words)))
            alike = _PROJECTION.search(plain_name(module)) and widths.intersection(tensor.shape)
            if (inside or alike) and _ROUTING.isdisjoint(words):
                where = "lies in a module that is padded" if inside else "has a width that is padded"
                raise unknown_tensor(tensor.name, where)


def unknown_tensor(name: str, why: str = "lies in a module that is padded") -> ShardscopeError:
    return ShardscopeError(f"{name[:200]} {why}, and Shardscope does not know how to pad it.")
