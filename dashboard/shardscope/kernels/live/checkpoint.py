"""Finding one matrix of a checkpoint by its name. Only the files that hold it are opened."""

import difflib
import re

from shardscope.checkpoints.headers import Checkpoint
from shardscope.checkpoints.matrices import TOWER, VALUES, Matrix, group_tensors, plain_name, split_name
from shardscope.checkpoints.stores import Store
from shardscope.core.errors import ShardscopeError
from shardscope.core.files import check_size
from shardscope.core.numbers import listed
from shardscope.kernels.live.stored import StoredMatrix, stored_matrix
from shardscope.model.weights import Parallel, Weight

MAX_TENSOR_BYTES = 4 * 2**30
_FUSED = (("gate_proj", "gate_up_proj"), ("q_proj", "qkv_proj"))


def find_tensor(store: Store, name: str, like: Weight) -> StoredMatrix:
    """Find the matrix `name`, or the first expert of that stack. With no name, find the one most `like` a weight."""
    checkpoint = Checkpoint(store)
    found = stored_matrix(store, find_matrix(checkpoint, name.strip() or _counterpart(checkpoint, like)))
    check_size(found.values.whole[2], MAX_TENSOR_BYTES, found.name)
    return found


def find_matrix(checkpoint: Checkpoint, name: str) -> Matrix:
    """Find a matrix by the name of its values or of its module."""
    modules = {split_name(tensor)[0] for tensor in checkpoint}
    module, suffix = (name, "weight") if name in modules else split_name(name)
    if name in checkpoint and suffix not in VALUES:
        return Matrix(name, {"weight": checkpoint[name]})
    if module not in modules or suffix not in VALUES:
        near = listed(difflib.get_close_matches(name[:200], list(checkpoint)[:2000], n=2, cutoff=0), "or")
        raise ShardscopeError(f"{checkpoint.store.name} has no tensor {name[:200]!r}. Try {near}.")
    # Only both stacks of experts together show whether they are transposed.
    wanted = {
        re.sub(r"(?<=experts\.)(gate_up|down)_proj$", each, module) for each in ("gate_up_proj", "down_proj")
    }
    tensors = (checkpoint[tensor] for tensor in checkpoint if split_name(tensor)[0] in wanted)
    return group_tensors(tensors)[module]


def _counterpart(checkpoint: Checkpoint, weight: Weight) -> str:
    """Name the weight's projection in the module most like its own, since the checkpoint may be another model's."""
    own = weight.modules[-(weight.parallel is Parallel.ROW)] if weight.modules else weight.name
    *parents, last = plain_name(own.format("")).split(".")
    alike = next((names for names in _FUSED if last in names), (last,))
    shared = {}
    for name in checkpoint:
        module, suffix = split_name(name)
        *words, projection = plain_name(module).split(".")
        if suffix in VALUES and projection in alike and bool(TOWER.search(name)) == bool(TOWER.search(own)):
            shared[name] = sum(word in parents for word in words if not word.isdigit()), -len(words)
    if not shared:
        raise ShardscopeError(f"{checkpoint.store.name} has no tensor like {weight.name}. Name one.")
    most = max(shared.values())
    best = [name for name, score in shared.items() if score == most]
    return best[len(best) // 2]  # The first layer is unusual.
