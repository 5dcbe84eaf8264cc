"""Calling the installed vLLM's functions through the worker, and keeping a record of each call."""

from typing import Any

from torch import Tensor

from shardscope.installed.connection import OFFLINE, Worker, WorkerFailure
from shardscope.installed.worker.tensor_json import decoded, encoded
from shardscope.kernels.engine.records import EngineCall, EngineRun, Result
from shardscope.kernels.records import Progress, unwatched

_QUANTIZATION = "vllm.model_executor.layers.quantization"
MODULES = {
    "get_quantization_config": _QUANTIZATION,
    "validate_fp8_block_shape": f"{_QUANTIZATION}.utils.fp8_utils",
    "validate_fp8_block_shape_moe": f"{_QUANTIZATION}.utils.fp8_utils",
    "refine_fp8_moe_block_shape": "vllm.model_executor.layers.fused_moe.oracle.fp8",
    "marlin_moe_padded_intermediate": f"{_QUANTIZATION}.utils.marlin_utils",
    "_moe_pad_shard_rows": f"{_QUANTIZATION}.utils.marlin_utils_fp8",
    "_moe_pad_last": f"{_QUANTIZATION}.utils.marlin_utils_fp8",
    "per_block_cast_to_fp8": "vllm.utils.deep_gemm",
    "_mxfp8_e4m3_quantize_torch": f"{_QUANTIZATION}.utils.mxfp8_utils",
    "ref_nvfp4_quant": f"{_QUANTIZATION}.utils.nvfp4_emulation_utils",
    "pad_nvfp4_weight_for_cutlass": f"{_QUANTIZATION}.utils.nvfp4_utils",
    "swizzle_blockscale": f"{_QUANTIZATION}.utils.nvfp4_utils",
    "per_token_group_quant_fp8": f"{_QUANTIZATION}.utils.fp8_utils",
    "scaled_fp8_quant": "vllm._custom_ops",
    "scaled_fp4_quant": "vllm._custom_ops",
}
LEAST_SM = {"scaled_fp4_quant": 100}
"""vLLM compiles no FP4 cast for the GPUs before Blackwell."""
SETUP = (*OFFLINE, ("vllm_functions.import_modules", {"modules": sorted({*MODULES.values()})}))


class Session:
    """A session records each call. `ended` and `remark` concern the last one."""

    def __init__(self, worker: Worker, tp_size: int = 1, progress: Progress = unwatched) -> None:
        self._worker, self._tp_size, self._progress = worker, tp_size, progress
        self.calls: list[EngineCall] = []
        progress(0.05, "Starting vLLM; the first run has to import it")
        self.release = worker.vllm()
        self.gpu, self.sm = worker.call("vllm_functions.gpu", setup=SETUP)

    def call(self, function: str, *, on_gpu: bool = False, **arguments: Any) -> Any:
        """Return the function's result, or None if it raised, is missing, or needs a GPU that is not there.

        A dict among the arguments stands in for an object with those attributes.
        """
        shown = ", ".join(f"{name}={_described(value)}" for name, value in arguments.items())
        self.calls.append(call := EngineCall(function, arguments=shown))
        if on_gpu and self.sm < LEAST_SM.get(function, 1):
            lack = (
                f"it needs Blackwell, and vLLM sees the {self.gpu}" if self.gpu else "vLLM sees no GPU here"
            )
            self.remark(f"A compiled op; {lack}.", Result.NEEDS_GPU)
            return None
        self._progress(1 - 1 / (len(self.calls) + 1), f"Running {function}")
        request = {
            "module": MODULES[function],
            "name": function,
            "arguments": {name: encoded(value) for name, value in arguments.items()},
            "device": "cuda" if on_gpu else "cpu",
            "tp_size": self._tp_size,
        }
        try:
            answer = self._worker.call("vllm_functions.call", request, setup=SETUP)
        except WorkerFailure as failure:  # Its module does not import, or the op ended the process.
            answer = {"traceback": str(failure)}
        returned, call.place = decoded(answer.get("returned")), answer.get("place", "")
        if "missing" in answer:
            self.remark(f"{self.release.label} {answer['missing']}.", Result.MISSING)
        elif "traceback" in answer:
            call.result, call.traceback = Result.RAISED, answer["traceback"]
        else:
            call.returned = _described(returned)
        return returned

    def ended(self, result: Result) -> bool:
        return self.calls[-1].result is result

    def remark(self, text: str, result: Result | None = None) -> None:
        last = self.calls[-1]
        last.remark, last.result = text, result or last.result

    def run(self, *notes: str) -> EngineRun:
        device = f"the CPU, with compiled ops on the {self.gpu}" if self.gpu else "the CPU"
        return EngineRun(self.release.label, device, tuple(self.calls), notes)


def _described(value: Any) -> str:
    if isinstance(value, Tensor):
        return f"{str(value.dtype).removeprefix('torch.')} {list(value.shape)}"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name}: {item}" for name, item in value.items()) + "}"
    if isinstance(value, list) and any(isinstance(item, Tensor) for item in value):
        return ", ".join(map(_described, value))
    return repr(value)
