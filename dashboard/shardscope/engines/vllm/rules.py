"""vLLM's own rules. Sources are files and functions in its wheel."""

from shardscope.core.findings import Status
from shardscope.engines.backends import LINEAR_FLAG_SINCE, MOE_FLAG_SINCE
from shardscope.engines.releases import vllm
from shardscope.engines.rule import Rule, Stage, exceeds
from shardscope.engines.rules import CUTS_BLOCKS, CUTS_GROUPS, DOES_NOT_DIVIDE, EXPERTS, PADS

REFUSED, UNSAFE, PADDED, REFINED = Status.REFUSED, Status.UNSAFE, Status.PADDED, Status.REFINED

NO_ARCHITECTURE = Rule(
    "V-ARCH",
    REFUSED,
    vllm(),
    "models/registry.py",
    "{architecture} arrived in {first}",
    "Model architectures ['{architecture}'] are not supported for now.",
    stage=Stage.FORMAT,
    plain="this release does not have the architecture {architecture}",
)
MXFP8_UNKNOWN = Rule(
    "V-DET-8",
    REFUSED,
    vllm(end="0.19"),
    "config/model.py:_verify_quantization",
    "this release does not know checkpoints stored as MXFP8",
    "Unknown quantization method: mxfp8.",
    stage=Stage.FORMAT,
)
MXFP8_SCALES_DROPPED = Rule(
    "V-DET-8",
    REFUSED,
    vllm("0.19", "0.20"),
    "quantization/mxfp8.py:Mxfp8Config",
    "this release takes `mxfp8` to mean quantizing 16-bit weights at load, so stored scales have nowhere to go",
    stage=Stage.FORMAT,
)
MXFP8_TAKEN_AS_ONLINE = Rule(
    "V-DET-9",
    REFUSED,
    vllm("0.20", "0.24"),
    "quantization/online/base.py:from_config",
    "the checkpoint is stored as MXFP8, but this release sends `mxfp8` to its quantizer for 16-bit weights, "
    "at any layout",
    "OnlineQuantizationConfig does not support loading from a checkpoint config.",
    stage=Stage.FORMAT,
)
FBGEMM_DEPRECATED = Rule(
    "V-DET-13",
    REFUSED,
    vllm(),
    "config/model.py:_verify_quantization",
    "the `fbgemm_fp8` method is deprecated, and needs --allow-deprecated-quantization",
    "The quantization method %s is deprecated and will be removed in future versions of vLLM.",
    stage=Stage.FORMAT,
)
ACT_ORDER = Rule(
    "V-INT-2",
    REFUSED,
    vllm("0.30"),
    "gptq_utils.py:normalize_and_validate_gptq_desc_act",
    "the checkpoint reorders columns by activation (desc_act), which this release dropped, at any layout",
    "GPTQ group activation ordering (desc_act=True) is no longer supported.",
    stage=Stage.FORMAT,
)
ASYMMETRIC_GPTQ = Rule(
    "V-INT-1",
    REFUSED,
    vllm("0.22"),
    "auto_gptq.py:AutoGPTQConfig",
    "GPTQ must be symmetric, and this checkpoint is not",
    "Unsupported quantization config: bits={bits}, sym=False",
    stage=Stage.FORMAT,
)
LOOSELY_LISTED = Rule(
    "V-DET-4",
    UNSAFE,
    vllm(),
    "quant_utils.py:is_layer_skipped",
    "{weight} is stored in 16 bits, but the ignore list names only its parent or suffix and vLLM wants the whole "
    "name, so it would be read as FP8 with no scales",
    stage=Stage.LOAD,
)
UNDECLARED_METHOD = Rule(
    "V-DET-1",
    UNSAFE,
    vllm(),
    "model_arch_config_convertor.py:_normalize_quantization_config",
    "the quantization config is ModelOpt's but has no `quant_method`, so every layer is built as 16-bit; "
    'add "quant_method": "modelopt" to it',
    stage=Stage.LOAD,
)
NO_MOE_FLAG = Rule(
    "V-SEL-3",
    REFUSED,
    vllm(end=MOE_FLAG_SINCE),
    "engine/arg_utils.py",
    f"--moe-backend arrived in {MOE_FLAG_SINCE}",
    "unrecognized arguments: --moe-backend",
    stage=Stage.FORMAT,
)
NO_LINEAR_FLAG = Rule(
    "V-SEL-4",
    REFUSED,
    vllm(end=LINEAR_FLAG_SINCE),
    "engine/arg_utils.py",
    f"--linear-backend arrived in {LINEAR_FLAG_SINCE}",
    "unrecognized arguments: --linear-backend",
    stage=Stage.FORMAT,
)

UNEVEN_HEADS = Rule(
    "SH-Q",
    REFUSED,
    vllm(),
    "config/model.py:verify_with_parallel_config",
    DOES_NOT_DIVIDE,
    "Total number of attention heads ({size}) must be divisible by tensor parallel size ({multiple}).",
    stage=Stage.CONFIG,
    layer="attention",
)
KV_NOT_REPLICATED = Rule(
    "V-KV-OSS",
    REFUSED,
    vllm(),
    "models/gpt_oss.py",
    "{weight} has {multiple} KV heads for {size} ranks, and this model's code does not copy them",
    "integer modulo by zero",
    breaks=exceeds,
    layer="gpt-oss's attention",
    plain="this is a division by zero; with gpt-oss it means more ranks than KV heads",
)
EP_WITHOUT_EXPERTS = Rule(
    "V-PAR-3",
    REFUSED,
    vllm(),
    "config/model.py:_verify_with_expert_parallelism",
    "expert parallelism is on, but the model has no experts",
    "Number of experts in the model must be greater than 0 when expert parallelism is enabled.",
    stage=Stage.CONFIG,
)
UNEVEN_EXPERTS = Rule(
    "V-PAR-5",
    UNSAFE,
    vllm(),
    "expert_map_manager.py:determine_expert_map (inferred for DeepEP)",
    "{multiple} ranks get unequal shares of the {size} experts of {weight}, and DeepEP needs equal ones",
    stage=Stage.SERVE,
)
UNEVEN_PHYSICAL_EXPERTS = Rule(
    "V-PAR-6",
    REFUSED,
    vllm(),
    "deepseek_v4/nvidia/model.py, with MegaMoE experts",
    "{multiple} ranks cannot share out {size} experts evenly, as the MegaMoE kernel needs them to",
    "n_physical_experts={size} must be divisible by ep_size={multiple}.",
)
DEEPEP_PADDING = Rule(
    "V-A2A-1",
    PADDED,
    vllm(),
    "prepare_finalize/deepep_ht.py and deepep_ll.py:maybe_roundup_layer_hidden_size",
    "DeepEP pads {weight} to {change}",
)
DEEPEP_TOO_WIDE = Rule(
    "V-A2A-2",
    REFUSED,
    vllm(),
    "prepare_finalize/deepep_ll.py",
    "the hidden size of {size} is more than the {multiple} that low-latency DeepEP can send",
    "Hidden Size {size} is greater than the maximum supported hidden size {multiple}",
    breaks=exceeds,
)

NO_LINEAR_KERNEL = Rule(
    "V-SEL-1",
    REFUSED,
    vllm(),
    "kernels/linear/__init__.py",
    "no {backend} kernel takes {weight} as {format} at {shape} on this GPU",
    "Failed to find a kernel that can implement the {family} linear layer.",
    layer="a linear layer",
    plain="no kernel takes a linear layer's format and shard shape on this GPU; the reasons follow in the log",
)
NO_MOE_KERNEL = Rule(
    "V-SEL-1",
    REFUSED,
    vllm(),
    "fused_moe/oracle",
    "no back end takes {weight} as {format} on this GPU",
    "No {family} MoE backend supports the deployment configuration",
    layer=EXPERTS,
    plain="no back end takes the experts' format in this layout on this GPU",
)
FORCED_MOE_UNKNOWN = Rule(
    "V-SEL-3",
    REFUSED,
    vllm(),
    "fused_moe/oracle",
    "the {backend} back end has no kernel for {family} experts",
    "moe_backend='{backend}' is not supported for {family} MoE.",
)
FORCED_MOE_UNFIT = Rule(
    "V-SEL-3",
    REFUSED,
    vllm(),
    "fused_moe/oracle",
    "the {backend} back end does not take {weight} as {format} in this layout on this GPU",
    "does not support the deployment configuration since",
    layer=EXPERTS,
    plain="the forced back end does not take the experts' format in this layout on this GPU",
)

SKIPPED_BLOCK_CHECK = Rule(
    "V-F8L-3",
    UNSAFE,
    vllm(),
    "linear.py:_maybe_allow_fp8_block_shape_mismatch",
    CUTS_BLOCKS + ", and vLLM skips that check for fused weights",
    stage=Stage.LOAD,
)
CUTLASS_PADDING = Rule(
    "V-F8L-5", PADDED, vllm("0.21"), "kernels/linear/scaled_mm/cutlass.py", PADS, stage=Stage.PROCESS
)
MODELOPT_BLOCK_CUT = Rule(
    "V-F8L-6",
    REFUSED,
    vllm(),
    "modelopt.py:_Fp8PbWoPartialBlock",
    CUTS_BLOCKS,
    "FP8_PB_WO requires in divisible by 128",
)
MODELOPT_BLOCK_PADDING = Rule("V-F8L-6", PADDED, vllm(), "modelopt.py:_Fp8PbWoPartialBlock", PADS)
MXFP8_CUT_ALONG_K = Rule(
    "V-M8L-1",
    REFUSED,
    vllm(),
    "modelopt.py",
    CUTS_GROUPS,
    "MXFP8 requires input size divisible by {multiple}, got {size}",
)
GROUP_CUT_ALONG_K = Rule(
    "V-INT-5",
    REFUSED,
    vllm(),
    "distributed/utils.py:verify_group_size_divides_partition",
    CUTS_GROUPS,
    "Weight input_size_per_partition={size} for layer '{module}' is not divisible by group_size={multiple}.",
    layer="a row-parallel INT layer",
)

REFINED_BLOCKS = Rule(
    "V-F8M-2",
    REFINED,
    vllm("0.29"),
    "oracle/fp8.py:refine_fp8_moe_block_shape",
    CUTS_BLOCKS + ", so each scale is repeated onto a {grid} grid that only Triton can use",
)
RECUT_ON_BLOCKS = Rule(
    "V-F8M-3",
    PADDED,
    vllm("0.31"),
    "oracle/fp8.py:pad_tp_shard_to_weight_blocks",
    "{kernel} needs whole blocks of {multiple}, so {weight} is cut anew at {step} instead of {share}, and {zeros}",
)
CANNOT_RECUT = Rule(
    "V-F8M-4",
    REFUSED,
    vllm("0.31"),
    "oracle/fp8.py:pad_tp_shard_to_weight_blocks",
    CUTS_BLOCKS + ", and the whole expert is not made of whole blocks either",
    "Block-aligned FP8 TP sharding requires {multiple}-aligned global expert dimensions",
    layer=EXPERTS,
)
REFINED_TAIL = Rule(
    "V-F8M-5",
    UNSAFE,
    vllm("0.29"),
    "routed_experts.py:weight_loader (inferred)",
    "{weight} is {size} wide in all, so its last block of {multiple} gives more refined scales than there is room for",
    stage=Stage.LOAD,
)
FLASHINFER_PADDING = Rule(
    "V-F8M-7", PADDED, vllm(), "flashinfer_utils.py:prepare_fp8_moe_layer_for_fi", PADS, stage=Stage.PROCESS
)
UNQUANTIZED_PADDING = Rule("V-BF16", PADDED, vllm(), "oracle/unquantized.py", PADS)
AT_LOAD_PADDING = Rule(
    "V-ONLINE",
    PADDED,
    vllm(),
    "quantization/online/fp8.py:maybe_roundup_sizes",
    "{weight} is padded to {change} before each rank quantizes its own shard",
)
GATED_NVFP4 = Rule(
    "V-N4M-2",
    REFUSED,
    vllm(),
    "flashinfer_fp4_moe.py:prepare_nvfp4_moe_layer_for_fi_or_cutlass",
    "{weight} has {share}, and the CUTLASS kernels for NVFP4 need a multiple of {multiple} but cannot pad gate and up",
    "Intermediate size padding for w1 and w3",
    multiple=64,
    stage=Stage.PROCESS,
    layer=EXPERTS,
)
NVFP4_PADDING = Rule(
    "V-N4M-3", PADDED, vllm(), "flashinfer_fp4_moe.py, b12x_moe.py", PADS, stage=Stage.PROCESS
)
MXFP8_EXPERTS_CUT = Rule(
    "V-M8M-1",
    REFUSED,
    vllm(),
    "modelopt.py:ModelOptMxFp8FusedMoE.create_weights",
    CUTS_GROUPS,
    "MXFP8 MoE requires intermediate_size_per_partition divisible by {multiple}, got {size}.",
    layer=EXPERTS,
)
MXFP4_PADDING = Rule(
    "V-M4M-1", PADDED, vllm(), "oracle/mxfp4.py:mxfp4_round_up_hidden_size_and_intermediate_size", PADS
)
EXPERT_GROUPS_CUT = Rule(
    "V-INT-9",
    REFUSED,
    vllm(),
    "compressed_tensors_moe_wna16.py:create_weights",
    CUTS_GROUPS,
    "CompressedTensors WNA16 MoE with static group scales requires the MoE intermediate size per tensor-parallel "
    "partition ({size}) to be divisible by group_size ({multiple}).",
    layer=EXPERTS,
)
MARLIN_EXPERT_PADDING = Rule(
    "V-MAR-4",
    PADDED,
    vllm("0.25"),
    "marlin_utils.py:marlin_moe_padded_intermediate",
    PADS,
    stage=Stage.PROCESS,
)
MARLIN_ONE_PART = Rule(
    "V-MAR-5",
    REFUSED,
    vllm("0.25"),
    "marlin_utils_fp8.py:_moe_pad_shard_rows",
    "{weight} has {share} and no gate, and the code that pads it to a multiple of {multiple} for Marlin "
    "assumes a gate and an up part",
    "shape '[{experts}, 2, {size}, {hidden}]' is invalid for input of size {values}",
    stage=Stage.PROCESS,
    layer="each routed expert's up weight",
    multiple=64,
)
MARLIN_NVFP4_PADDING = Rule(
    "V-MAR-6",
    PADDED,
    vllm("0.24"),
    "marlin_utils_fp4.py:prepare_nvfp4_moe_layer_for_marlin",
    PADS,
    stage=Stage.PROCESS,
)
MARLIN_NVFP4_HIDDEN = Rule(
    "V-MAR-6",
    REFUSED,
    vllm("0.24"),
    "marlin_utils_fp4.py:prepare_nvfp4_moe_layer_for_marlin",
    "the hidden size of {size} fits none of Marlin's tiles of {multiple}",
    "hidden_size = {size} unsupported by Marlin tiles",
    stage=Stage.PROCESS,
)

# These arise inside one call or one kernel. No layout is judged by them, but their errors are explained.
PADDED_8X4 = Rule(
    "SF-4",
    REFUSED,
    vllm("0.22"),
    "_custom_ops.py:scaled_fp4_quant",
    "at 32 rows or fewer the TRT-LLM back end uses the 8x4 scale layout, where `padded_n` is refused; "
    "pad the input first, or use another back end. No parallel layout changes this",
    "padded_n is not supported with TRTLLM 8x4 scale layout.",
    stage=Stage.SERVE,
)
UNEVEN_PARTS = Rule(
    "SH-MLP",
    REFUSED,
    vllm(),
    "linear.py:MergedColumnParallelLinear",
    "the TP size does not divide the rows of a fused weight, such as an MLP's gate and up",
    "assert all(output_size % self.tp_size == 0 for output_size in self.output_sizes)",
    symptom=True,
)
MARLIN_MEETS_STRADDLED_GROUPS = Rule(
    "N4M-1",
    UNSAFE,
    vllm(),
    "Marlin's MoE kernel, as publicly reported",
    "a shard is not made of whole scale groups, so its {multiple} scale columns do not match its {size} padded columns",
    "size_k = {size}, is not divisible by b_scales.size(1) = {multiple}",
    stage=Stage.SERVE,
    symptom=True,
)
HUMMING_MEETS_STRADDLED_GROUPS = Rule(
    "N4M-1",
    UNSAFE,
    vllm(),
    "humming/schema/modelopt.py:_convert_humming",
    "a shard is not made of whole scale groups, and its {size} packed bytes a row are not whole integers",
    "self.size(-1) must be divisible by {multiple} to view Byte as Int (different element sizes), but got {size}",
    stage=Stage.PROCESS,
    symptom=True,
)
WNA16_BLOCK = Rule(
    "V-INT-8",
    UNSAFE,
    vllm(),
    "the moe_wna16 CUDA kernel, as publicly reported",
    "the experts' width on a rank is not a multiple of the tile of the fallback kernel for halved INT groups",
    "size_k must divisible by BLOCK_SIZE_K",
    stage=Stage.SERVE,
    symptom=True,
)
