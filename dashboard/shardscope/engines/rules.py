"""Rules that both engines have, and the limits of what we model."""

from shardscope.core.findings import Status
from shardscope.engines.releases import sglang, vllm
from shardscope.engines.rule import Rule, Stage, exceeds

REFUSED, UNSAFE, PADDED, UNKNOWN = Status.REFUSED, Status.UNSAFE, Status.PADDED, Status.UNKNOWN
BOTH = vllm() + sglang()

CUTS_BLOCKS = "{weight} has {share}, which cuts its scale blocks of {multiple}"
CUTS_GROUPS = "{weight} has {share}, which cuts its scale groups of {multiple}"
PADS = "{kernel} pads {weight} to {change}"
DOES_NOT_DIVIDE = "{weight} has {size} {unit}, which {multiple} ranks cannot share out evenly"
NOT_DIVISIBLE = "{size} is not divisible by {multiple}"
EXPERTS = "a routed expert"

UNMODELLED = Rule("UNKNOWN", UNKNOWN, BOTH, "", "Shardscope does not model {what}", stage=Stage.FORMAT)

UNEVEN_SPLIT = Rule(
    "SH-MLP", REFUSED, BOTH, "distributed/utils.py:ensure_divisibility", DOES_NOT_DIVIDE, NOT_DIVISIBLE
)
UNEVEN_VOCABULARY = Rule(
    "V-VOCAB/S-VOCAB",
    REFUSED,
    vllm() + sglang(end="0.5.22"),
    "vocab_parallel_embedding.py",
    DOES_NOT_DIVIDE,
    NOT_DIVISIBLE,
)
VOCABULARY_PADDING = Rule(
    "V-VOCAB/S-VOCAB",
    PADDED,
    BOTH,
    "vocab_parallel_embedding.py",
    "the {size} tokens of {weight} are padded to {padded}, a multiple of {multiple}",
    stage=Stage.PROCESS,
)
UNEVEN_KV_HEADS = Rule(
    "SH-KV",
    REFUSED,
    BOTH,
    "layers/linear.py:QKVParallelLinear",
    DOES_NOT_DIVIDE,
    "assert self.total_num_kv_heads % {tp_name} == 0",
    layer="attention",
    plain="the TP size does not divide the KV heads",
)
UNEVEN_KV_COPIES = Rule(
    "SH-KV",
    REFUSED,
    BOTH,
    "layers/linear.py:QKVParallelLinear",
    "{weight} has {size} {unit}, which cannot be copied evenly to {multiple} ranks",
    "assert {tp_name} % self.total_num_kv_heads == 0",
    layer="attention",
    plain="there are fewer KV heads than ranks, and their number does not divide the TP size",
)
UNEVEN_MAMBA_HEADS = Rule(
    "SH-MAMBA",
    REFUSED,
    BOTH,
    "MambaMixer2.__init__",
    DOES_NOT_DIVIDE,
    "Tensor parallel world size must divide num heads.",
    layer="Mamba's in_proj",
    plain="the TP size does not divide Mamba's heads",
)
UNEVEN_MAMBA_GROUPS = Rule(
    "SH-MAMBA",
    REFUSED,
    BOTH,
    "MambaMixer2.__init__",
    DOES_NOT_DIVIDE,
    "If tensor parallel world size does not divide num_groups, then num_groups must equal 1.",
    layer="Mamba's in_proj",
    plain="the TP size does not divide Mamba's groups",
)
UNEVEN_DELTANET = Rule(
    "SH-GDN",
    REFUSED,
    BOTH,
    "the gated DeltaNet state shape",
    DOES_NOT_DIVIDE,
    NOT_DIVISIBLE,
    layer="DeltaNet",
)
CUT_HEADS = Rule(
    "SH-GDN",
    UNSAFE,
    BOTH,
    "the gated DeltaNet layer, which has no check",
    "{weight} has {size} {unit}, which {multiple} ranks can only share by cutting through one",
    stage=Stage.SERVE,
)
UNEVEN_EXPERT_WIDTH = Rule(
    "V-PAR-4/S-PAR-3",
    REFUSED,
    BOTH,
    "FusedMoE.__init__",
    DOES_NOT_DIVIDE,
    "assert intermediate_size % {tp_name} == 0",
    layer=EXPERTS,
    plain="the experts' TP size does not divide their width",
)
MORE_RANKS_THAN_EXPERTS = Rule(
    "V-PAR-7/S-PAR-6",
    REFUSED,
    BOTH,
    "the model's sparse block",
    "TP{size} is more than the {multiple} experts",
    "Tensor parallel size {size} is greater than the number of experts {multiple}.",
    breaks=exceeds,
)
HALF_LISTED = Rule(
    "V-DET-4/S-DET-3",
    REFUSED,
    BOTH,
    "is_layer_skipped, should_ignore_layer",
    "the quantization config gives the parts of {weight} different formats, but they are loaded as one matrix",
    "Detected some but not all shards of {module} are quantized.",
)
STATIC_BLOCKS = Rule(
    "V-DET-3/S-DET-1",
    REFUSED,
    BOTH,
    "quantization/fp8.py:Fp8Config",
    "block FP8 needs dynamic activation scales, and this checkpoint's are static",
    "The block-wise quantization only supports dynamic activation scheme for now, but got static activation scheme.",
    stage=Stage.FORMAT,
)

BLOCK_CUT_ALONG_K = Rule(
    "V-F8L-1/S-F8L-1",
    REFUSED,
    BOTH,
    "fp8_utils.py:validate_fp8_block_shape",
    CUTS_BLOCKS,
    "Weight input_size_per_partition = {size} is not divisible by weight quantization block_k = {multiple}.",
    layer="a row-parallel layer (attention output, dense MLP or shared expert)",
)
BLOCK_CUT_ALONG_N = Rule(
    "V-F8L-2/S-F8L-1",
    REFUSED,
    BOTH,
    "fp8_utils.py:validate_fp8_block_shape",
    CUTS_BLOCKS,
    "Weight output_partition_size = {size} is not divisible by weight quantization block_n = {multiple}.",
    layer="a column-parallel layer (attention, dense MLP or shared expert)",
)
NVFP4_CUT_ALONG_K = Rule(
    "N4L-1",
    REFUSED,
    BOTH,
    "ModelOpt's NVFP4 linear method",
    CUTS_GROUPS,
    "Unsupported model when in features size is not multiple of 16",
    layer="a row-parallel NVFP4 layer",
    multiple=16,
)
_STRADDLES = (
    "{weight} has {share}, so groups of {multiple} straddle ranks and only {read} of its {stored} "
    "scale columns are read"
)
_FLOORED = "create_weights, which floors the scale count with no check"
STRADDLED_FLOAT_GROUPS = Rule("N4M-1", UNSAFE, BOTH, _FLOORED, _STRADDLES, stage=Stage.LOAD)
STRADDLED_INT_GROUPS = Rule("V-INT-7/S-INT-5", UNSAFE, BOTH, _FLOORED, _STRADDLES, stage=Stage.LOAD)
NVFP4_CUTLASS_PADDING = Rule(
    "N4L-2", PADDED, BOTH, "pad_nvfp4_weight, for CUTLASS kernels", PADS, stage=Stage.PROCESS
)
MARLIN_PADDING = Rule(
    "V-MAR-2/S-MAR-1",
    PADDED,
    vllm("0.24") + sglang("0.5.18"),
    "marlin_utils.py:marlin_padded_nk",
    PADS,
    stage=Stage.PROCESS,
)
MARLIN_REPACK = Rule(
    "MAR-REPACK",
    REFUSED,
    BOTH,
    "gptq_marlin_repack",
    "{weight} has {share}, which Marlin cannot repack into tiles of {multiple}",
    "size_n = {size} is not divisible by tile_n_size = {multiple}",
    stage=Stage.PROCESS,
)
MARLIN_NO_TILE = Rule(
    "MAR-TILE",
    UNSAFE,
    BOTH,
    "Marlin's thread tiles (inferred: Python has no check)",
    "{weight} has {share}, which fits none of Marlin's tiles of {multiple}, so the first forward pass should fail",
    stage=Stage.SERVE,
)
MARLIN_THREAD_N = Rule(
    "V-MAR-1/S-INT-2",
    REFUSED,
    vllm(end="0.24") + sglang(),
    "marlin_utils.py:verify_marlin_supports_shape",
    "{weight} has {share}, and Marlin needs a multiple of {multiple}",
    "Weight output_size_per_partition = {size} is not divisible by min_thread_n = {multiple}.",
    layer="a column-parallel INT layer",
)
MARLIN_THREAD_K = Rule(
    "V-MAR-1/S-INT-2",
    REFUSED,
    vllm() + sglang(),
    "marlin_utils.py:verify_marlin_supports_shape",
    "{weight} has {share}, and Marlin needs a multiple of {multiple}",
    "Weight input_size_per_partition = {size} is not divisible by min_thread_k = {multiple}.",
    layer="a row-parallel INT layer (usually the MLP's down projection)",
)
AWQ_CUT_ALONG_K = Rule(
    "V-INT-6/S-INT-1",
    REFUSED,
    BOTH,
    "the plain AWQ linear method",
    CUTS_GROUPS,
    "The input size is not aligned with the quantized weight shape. "
    "This can be caused by too large tensor parallel size.",
    layer="a row-parallel AWQ layer",
)
AWQ_PACKING = Rule(
    "V-INT-6/S-INT-1",
    REFUSED,
    BOTH,
    "the plain AWQ linear method",
    "{weight} has {share}, and AWQ packs {multiple} rows into one integer",
    "The output size is not aligned with the quantized weight shape. "
    "This can be caused by too large tensor parallel size.",
    layer="a column-parallel AWQ layer",
    multiple=8,
)
HALVED_GROUPS = Rule(
    "V-INT-8/S-INT-4",
    Status.REFINED,
    BOTH,
    "moe_wna16.py:create_weights",
    CUTS_GROUPS + ", so each scale is repeated onto a {grid} grid",
)
HALVED_WITH_DOWN = Rule(
    "V-INT-8/S-INT-4",
    Status.REFINED,
    BOTH,
    "moe_wna16.py:create_weights",
    "{weight} shares its group size with the down projection, so its scales are repeated onto a {grid} grid too",
    stage=Stage.LOAD,
)
GROUPS_TOO_SMALL = Rule(
    "V-INT-8/S-INT-4",
    REFUSED,
    BOTH,
    "moe_wna16.py:create_weights",
    CUTS_GROUPS + " even when they are halved down to 32",
    "assert group_size >= 32",
    layer=EXPERTS,
)
EXPERT_BLOCK_CUT_ALONG_N = Rule(
    "V-F8M-1/S-F8M-2",
    REFUSED,
    BOTH,
    "the block-FP8 MoE method's create_weights",
    CUTS_BLOCKS,
    "The output_size of gate's and up's weight = {size} is not divisible by weight quantization block_n = {multiple}.",
    layer="each routed expert's gate/up weight",
)
EXPERT_BLOCK_CUT_ALONG_K = Rule(
    "V-F8M-1/S-F8M-2",
    REFUSED,
    BOTH,
    "the block-FP8 MoE method's create_weights",
    CUTS_BLOCKS,
    "The input_size of down's weight = {size} is not divisible by weight quantization block_k = {multiple}.",
    layer="each routed expert's down weight",
)
HUMMING_PADDING = Rule("HUM-1", PADDED, BOTH, "Humming's layer preparation", PADS, stage=Stage.PROCESS)
WHOLE_GROUPS = Rule(
    "M4M-OSS",
    PADDED,
    BOTH,
    "gpt_oss.py, the MXFP4 loader",
    "{weight} is cut anew at {step} a rank instead of {share}, to keep groups of {multiple} whole, and {zeros}",
    stage=Stage.LOAD,
)
