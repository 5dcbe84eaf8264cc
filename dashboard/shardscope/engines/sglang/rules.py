"""SGLang's own rules. Sources are files and functions in its wheel."""

from shardscope.core.findings import Status
from shardscope.engines.releases import sglang
from shardscope.engines.rule import Rule, Stage
from shardscope.engines.rules import CUTS_BLOCKS, CUTS_GROUPS, DOES_NOT_DIVIDE, EXPERTS, PADS

REFUSED, UNSAFE, PADDED, REFINED = Status.REFUSED, Status.UNSAFE, Status.PADDED, Status.REFINED

DISPATCH_FLAG_SINCE = "0.5.13"
ATTENTION_DP_FLAG_SINCE = "1.0"

MXFP8_NEEDS_BLACKWELL = Rule(
    "S-DET-5",
    REFUSED,
    sglang(),
    "model_loader/loader.py",
    "MXFP8 needs compute capability 10.0 or later",
    "The quantization method mxfp8 is not supported for the current GPU.",
    stage=Stage.FORMAT,
)
NO_HUMMING = Rule(
    "S-SEL-1",
    REFUSED,
    sglang(end="0.5.16"),
    "server_args.py",
    "the Humming back end arrived in 0.5.16",
    "invalid choice: 'humming'",
    stage=Stage.FORMAT,
)
NO_DISPATCH_FLAG = Rule(
    "S-SEL-1",
    REFUSED,
    sglang(end=DISPATCH_FLAG_SINCE),
    "server_args.py",
    f"the flag for the dispatch dtype arrived in {DISPATCH_FLAG_SINCE}",
    "unrecognized arguments: --deepep-dispatcher-output-dtype",
    stage=Stage.FORMAT,
)
ASYMMETRIC_GPTQ = Rule(
    "S-INT-2",
    REFUSED,
    sglang("0.5.20"),
    "gptq/gptq.py:GPTQMarlinConfig",
    "GPTQ must be symmetric, and this checkpoint is not",
    stage=Stage.FORMAT,
)
EP_DOES_NOT_DIVIDE_TP = Rule(
    "S-PAR-1",
    REFUSED,
    sglang(),
    "runtime_context.py:derive_parallel_widths",
    "EP{multiple} does not divide TP{size}, the GPUs that it shares",
    "tp_size {size} must be divisible by ep_size {multiple}",
    stage=Stage.CONFIG,
)
ATTENTION_DP_DOES_NOT_DIVIDE_TP = Rule(
    "S-PAR-2",
    REFUSED,
    sglang(),
    "arg_groups/parallel_hook.py",
    "attention DP{multiple} does not divide TP{size}",
    "assert cfg.tp_size % cfg.attn_dp_size == 0",
    stage=Stage.CONFIG,
    plain="the attention DP size does not divide the TP size",
)
UNEVEN_HEADS = Rule(
    "SH-Q",
    REFUSED,
    sglang(),
    "the model's attention layer",
    DOES_NOT_DIVIDE,
    "assert self.total_num_heads % {tp_name} == 0",
    layer="attention",
    plain="the TP size does not divide the attention heads",
)
UNEVEN_LATENT_HEADS = Rule(
    "SH-MLA",
    REFUSED,
    sglang(),
    "models/deepseek_v2.py:DeepseekV2AttentionMLA",
    DOES_NOT_DIVIDE,
    "assert num_heads % {tp_name} == 0",
    layer="attention",
    plain="the TP size does not divide the attention heads",
)
UNEVEN_EXPERTS = Rule(
    "S-PAR-3",
    REFUSED,
    sglang(),
    "eplb/expert_location.py:_init_common",
    DOES_NOT_DIVIDE,
    "assert num_physical_experts % ep_size == 0",
    stage=Stage.CONFIG,
    layer="the layer of routed experts",
    plain="the EP size does not divide the number of experts",
)
UNEVEN_STORED_EXPERTS = Rule(
    "S-PAR-3",
    REFUSED,
    sglang(),
    "fused_moe_triton/layer.py:FusedMoE.__init__",
    DOES_NOT_DIVIDE,
    "assert self._num_global_routed % storage_ep_size == 0",
    layer="the layer of routed experts",
    plain="the EP size does not divide the number of experts",
)
MIXED_EP_ON_FLASHINFER = Rule(
    "S-PAR-5",
    REFUSED,
    sglang(),
    "arg_groups/moe_hook.py, modelopt_quant.py:_resolve_moe_runner_backend",
    "{weight} runs on FlashInfer CUTLASS, which needs EP of 1 or all of TP{multiple}, not EP{size}",
    "The expert parallel size must be 1 or the same as the tensor parallel size",
    stage=Stage.CONFIG,
    breaks=lambda ep, tp: ep not in (1, tp),
    layer=EXPERTS,
    plain="FlashInfer CUTLASS needs EP to be 1 or equal to TP",
)
FORMAT_NOT_ON_FLASHINFER = Rule(
    "S-PAR-5",
    REFUSED,
    sglang(),
    "arg_groups/moe_hook.py:handle_moe_kernel_config",
    "FlashInfer CUTLASS takes only ModelOpt and 16-bit experts, and {weight} is neither",
    "FlashInfer Cutlass MOE supports only",
    stage=Stage.CONFIG,
    layer=EXPERTS,
)
ONE_MAMBA_GROUP = Rule(
    "S-MAMBA-Q",
    REFUSED,
    sglang(),
    "attention/mamba/mamba.py:MambaMixer2",
    "{weight} has one group to copy to every rank, which a quantized model cannot do",
)
CUTLASS_ON_HOPPER = Rule(
    "S-F8L-3",
    REFUSED,
    sglang("1.0"),
    "fp8_utils.py:_dispatch_explicit_backend",
    "the {backend} kernel for block FP8 does not run on this GPU",
)
MARLIN_NO_CONFIG = Rule(
    "S-INT-3",
    REFUSED,
    sglang(),
    "compressed_tensors_wNa16.py:_check_marlin_supports_padded_shape",
    "{weight} has {share}, and Marlin needs a multiple of {multiple}",
    "No Marlin thread config for input_size_per_partition = {size} (K)",
)
GROUP_CUT_ALONG_K = Rule(
    "S-INT-3",
    REFUSED,
    sglang(),
    "compressed_tensors_wNa16.py:_check_marlin_supports_padded_shape",
    CUTS_GROUPS,
    "input_size_per_partition = {size} is not divisible by group_size = {multiple}.",
)
MARLIN_ROW_PADDING = Rule("S-INT-3", PADDED, sglang("1.0"), "compressed_tensors_wNa16.py", PADS)

EARLY_BLOCK_CHECK = Rule(
    "S-F8M-1",
    REFUSED,
    sglang(),
    "moe_ep_setup.py:check_quantized_moe_compatibility",
    CUTS_BLOCKS,
    "For quantized MoE models, please make sure (moe_intermediate_size={total} / moe_tp_size={ranks}) "
    "% weight_block_size_n={multiple} == 0",
    stage=Stage.CONFIG,
    layer="each routed expert's gate/up weight",
)
REFINED_BLOCKS = Rule(
    "S-F8M-3",
    REFINED,
    sglang("1.0"),
    "fp8.py:_tp_refined_moe_block_sizes",
    CUTS_BLOCKS + ", so each scale is repeated onto a {grid} grid",
)
MODELOPT_FP8_PADDING = Rule(
    "S-F8M-6", PADDED, sglang(), "modelopt_quant.py:_pad_modelopt_fp8_moe_weights", PADS
)
MXFP8_EXPERTS = Rule(
    "S-M8-ORD",
    REFUSED,
    sglang(),
    "fp8.py:Fp8MoEMethod, after loading",
    "{weight} is MXFP8, which SGLang runs only on compute capability 10.0",
    "MXFP8 MoE quantization requires SM100",
    stage=Stage.PROCESS,
    layer=EXPERTS,
)
UNPADDED_NVFP4 = Rule(
    "S-N4M-1",
    UNSAFE,
    sglang(),
    "compressed_tensors_w4a4_nvfp4_moe.py (inferred: it has no check)",
    "{weight} has {share}, so its scales are padded to fit FlashInfer's {multiple} while its weights are not",
    stage=Stage.SERVE,
)
GATED_NVFP4 = Rule(
    "S-N4M-1",
    REFUSED,
    sglang(),
    "modelopt_quant.py:_check_implicit_cutlass_gated_rows",
    "{weight} has {share}, and FlashInfer CUTLASS needs a multiple of {multiple} but cannot pad gate and up",
    "so an intermediate size per rank that is a multiple of {multiple}, not {size}.",
    layer=EXPERTS,
)
GATED_NVFP4_FORCED = Rule(
    "S-N4M-1",
    REFUSED,
    sglang(),
    "modelopt_quant.py:process_weights_after_loading",
    GATED_NVFP4.message,
    "The intermediate size required padding",
    stage=Stage.PROCESS,
    layer=EXPERTS,
)
NVFP4_PADDING = Rule(
    "S-N4M-3", PADDED, sglang(), "modelopt_quant.py, marlin_utils_fp4.py", PADS, stage=Stage.PROCESS
)
MXFP4_PADDING = Rule("S-M4M-1", PADDED, sglang(), "mxfp4.py:Mxfp4MoEMethod.create_weights", PADS)
EXPERT_GROUPS_CUT = Rule(
    "S-INT-6",
    REFUSED,
    sglang(),
    "compressed_tensors_wNa16_moe.py",
    CUTS_GROUPS,
    "Compressed-tensors WNA16 MoE needs the per-rank intermediate size ({size}) to be divisible by "
    "group_size ({multiple}).",
    layer=EXPERTS,
)
HUMMING_FP8_DISPATCH = Rule(
    "S-A2A-3",
    REFUSED,
    sglang("0.5.19"),
    "humming_utils.py:make_humming_deepep_input_schema",
    "{weight} has {share}, and FP8 dispatch scales its input in groups of {multiple}; DeepEP keeps experts whole, "
    "so no TP size changes that",
    "Humming FP8 dispatch requires {sublayer} K={size} to be divisible by {multiple}.",
    stage=Stage.PROCESS,
    layer=EXPERTS,
)
HUMMING_DISPATCH_DTYPE = Rule(
    "S-A2A-3",
    REFUSED,
    sglang("0.5.19"),
    "humming_utils.py:configure_humming_deepep_dispatch",
    "Humming takes only bf16 or fp8 from DeepEP",
    "Humming does not support DeepEP {dtype} dispatch",
    stage=Stage.PROCESS,
)
