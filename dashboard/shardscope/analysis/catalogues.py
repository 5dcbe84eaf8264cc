"""`shardscope.presets` and `shardscope.published`: what ships with the package, as DataFrames."""

import pandas as pd

from shardscope.core.errors import ShardscopeError
from shardscope.core.gpu import load_gpu
from shardscope.measurements import names
from shardscope.measurements.serving.published import published_runs
from shardscope.model import presets as shipped
from shardscope.model.weights import Model, Parallel, Role
from shardscope.planning.planner import GpuSource


def presets() -> pd.DataFrame:
    """Return a row for each model that can be planned without a download, indexed by its name.

    >>> ss.presets().loc["MiniMaxAI/MiniMax-M2.5", ["format", "expert_width"]].to_dict()
    {'format': 'FP8 128×128', 'expert_width': 1536}
    """
    table = pd.DataFrame([_preset_row(shipped.load_preset(name)) for name in shipped.presets()])
    return table.astype({"mlp_width": "Int64", "expert_width": "Int64"}).set_index("model")


def _preset_row(model: Model) -> dict[str, object]:
    widths = {weight.role: weight.columns for weight in model.weights if weight.parallel is Parallel.ROW}
    return {
        "model": model.name,
        "architecture": model.architecture,
        "format": model.main_format.label,
        "billion_weights": sum(weight.values for weight in model.weights) / 1e9,
        "layers": model.layer_count,
        "experts": model.experts,
        "mlp_width": widths.get(Role.MLP),
        "expert_width": widths.get(Role.EXPERTS),
        "source": model.source,
    }


def published(model: str | Model | None = None, gpu: GpuSource | None = None) -> pd.DataFrame:
    """Return the published serving results, with their sources, in the columns of `read_measurements`.

    `model` keeps the checkpoints of that model in any format, and `gpu` keeps every edition of that GPU.

    >>> runs = ss.published("MiniMaxAI/MiniMax-M2.5", gpu="rtx-pro-6000")
    >>> len(runs) > 0 and bool(runs.model.str.contains("M2.5").all())
    True
    """
    table = published_runs()
    if model is not None:
        name = model.name if isinstance(model, Model) else model
        if not isinstance(name, str):
            raise ShardscopeError(
                f"model must be a name or come from load_model, not be a {type(model).__name__}."
            )
        kept = table["model"].map(names.model_key) == names.model_key(name)
        if not (kept.any() or isinstance(model, Model) or shipped.find_preset(name)):
            known = ", ".join(sorted(set(table["model"])))
            raise ShardscopeError(
                f"model {name[:200]!r} is no preset, and has no results. These have: {known}."
            )
        table = table[kept]
    if gpu is not None:
        wanted = load_gpu(gpu)
        table = table.loc[[names.gpu_edition(stated, wanted) is not None for stated in table["gpu"]]]
    return table.reset_index(drop=True).copy()
