"""What the Learn tab says about each example. Every verdict in it is a real plan's."""

from collections.abc import Callable
from dataclasses import dataclass

from shardscope.advice.examples import Example
from shardscope.core.findings import Status
from shardscope.engines.releases import RELEASES
from shardscope.figures.teaching.strip import Strip, strip_of
from shardscope.kernels.quantize import scale_layouts
from shardscope.model.presets import load_preset
from shardscope.planning.plan import Plan
from shardscope.sharding.geometry import Span

_CALL_WIDTH, _CALL_PADDED, _NVFP4_GROUP = 96, 128, 16


@dataclass(frozen=True, slots=True)
class Attempt:
    """An attempt is one way to run the case: a launch, which has a plan, or a single kernel call."""

    title: str
    status: Status
    sentence: str
    plan: Plan | None = None
    strip: Strip | None = None
    engine_error: str | None = None


@dataclass(frozen=True, slots=True)
class Lesson:
    question: str
    paragraphs: tuple[str, ...]
    terms: tuple[str, ...]
    caption: str
    attempts: tuple[Attempt, ...]
    correction: tuple[str, str] | None = None
    """This is what is often said, and what the engine's source says."""
    routes: tuple[tuple[str, ...], ...] = ()
    """Each is a name and the stations that the weights pass."""
    releases: tuple[Plan, ...] = ()
    """These are one launch on every release of its engine."""


def lesson_of(example: Example) -> Lesson:
    return _LESSONS[example.id](example.plan(), example.weight)


def _launch(title: str, plan: Plan, weight: str = "", group: int | None = None) -> Attempt:
    split = plan.weights[weight].split if weight else None
    error = plan.findings[0].engine_error if plan.findings else None
    return Attempt(title, plan.status, plan.verdict, plan, strip_of(split, group) if split else None, error)


def _cut_blocks(plan: Plan, weight: str) -> Lesson:
    refined = plan.replace(engine="vllm==0.29.0")
    padded = plan.replace(engine="vllm==0.35.0", moe_backend="deep_gemm")
    return Lesson(
        "Why did MiniMax-M2.5 load on four GPUs, but not on eight?",
        (
            "It is the toy matrix at TP2, only larger. Each expert's rows are stored in blocks of 128, and at TP8 "
            "a GPU gets a block and a half. At TP4 it gets three whole blocks.",
            "The toy's remedies are the engine's: refine the scales, or cut anew and pad. Expert parallelism "
            "needs neither, because it slices no expert.",
        ),
        ("Expert", "EP", "Rank", "Refine", "Padding"),
        "One expert's gate rows, dealt out to the GPUs. Lines are block edges; ✕ marks the halves of a cut block.",
        (
            _launch(f"TP8 on {plan.release.label}", plan, weight),
            _launch(f"TP8 on {refined.release.label}", refined, weight),
            _launch(f"TP8 on {padded.release.label}, DeepGEMM forced", padded, weight),
            _launch(f"TP8 with EP on {plan.release.label}", plan.replace(ep=8), weight),
        ),
        (
            "TP8 is impossible for this model.",
            "It was, without EP, up to vLLM 0.28. From 0.29, refine_fp8_moe_block_shape makes the blocks smaller, "
            "and it loads.",
        ),
    )


def _one_projection(plan: Plan, weight: str) -> Lesson:
    return Lesson(
        "No block is cut. Why does Nemotron-3 Nano crash on Marlin?",
        (
            "It has one scale for each whole matrix, so any slice is safe. But kernels work in tiles, and a shard "
            "that does not fill its last tile is padded with zeros.",
            "Most experts stack a gate and an up matrix, and each half must be padded on its own. Nemotron's have "
            "no gate. From 0.25, vLLM's padding for Marlin reshapes them into two halves all the same, and asks "
            "for twice the values that exist.",
            "On the H100, Marlin runs these experts only when it is forced, and the automatic choice pads the one "
            "part correctly. A GPU without FP8 arithmetic, such as the A100, gets Marlin unasked.",
        ),
        ("Gate, up, down", "Back end", "Padding", "EP"),
        "One expert's up rows, dealt out to the GPUs. Hatching is padding.",
        (
            _launch("TP4, Marlin forced", plan, weight),
            _launch("TP4, automatic back end", plan.replace(moe_backend="auto"), weight),
            _launch("TP4, Triton forced", plan.replace(moe_backend="triton"), weight),
            _launch("TP4 with EP, Marlin forced", plan.replace(ep=4), weight),
        ),
    )


def _stored_not_online(plan: Plan, _: str) -> Lesson:
    older = plan.replace(model=load_preset("example/Qwen3-30B-A3B-MXFP8"), tp=1)
    return Lesson(
        "Every block is whole. Why is an MXFP8 checkpoint refused?",
        (
            "One word can mean two things. In a checkpoint's config, mxfp8 says that the weights are already "
            "quantized and that their scales are in the files. On the command line, it asks the engine to "
            "quantize 16-bit weights as it loads them.",
            "vLLM 0.20 to 0.23 know only the second meaning, so no layout helps. From 0.24 it loads.",
            "Those releases also predate MiniMax-M3's architecture, and stop on that first. An older architecture "
            "in the same format shows the error itself.",
        ),
        ("Checkpoint", "Online quantization", "MXFP8", "Rank"),
        "An example Qwen3 config stored as MXFP8, on one GPU, in every vLLM release. Point at one for its verdict.",
        (
            _launch(f"MiniMax-M3 at TP8 on {plan.release.label}", plan),
            _launch(f"The Qwen3 example on one GPU, {older.release.label}", older),
            _launch("MiniMax-M3 at TP8 on vLLM 0.24.0", plan.replace(engine="vllm==0.24.0")),
        ),
        routes=(
            (
                "Stored",
                "8-bit values and scales on disk",
                "copied as they are",
                "MXFP8 on the GPU",
            ),
            ("Online", "16-bit weights on disk", "quantized while loading", "MXFP8 on the GPU"),
        ),
        releases=tuple(older.replace(engine=f"vllm=={version}") for version in RELEASES["vllm"]),
    )


def _activation_groups(plan: Plan, weight: str) -> Lesson:
    group = plan.findings[0].multiple or 0
    return Lesson(
        "The weights divide. Why does SGLang ask for a multiple of 128?",
        (
            "Activations can be quantized too. When DeepEP sends tokens in FP8, Humming takes the input of each "
            "expert matrix with one scale for every 128 values. Gemma-4's experts are five and a half groups wide.",
            "Sent in BF16, tokens need no scales and the rule is gone. Each token then takes about twice the bytes.",
        ),
        ("Activations", "Dispatch", "DeepEP, Humming", "BF16, FP8", "EP"),
        "The columns of one expert's down matrix. Lines are the edges of groups; ✕ marks the incomplete one.",
        (
            _launch("TP4, FP8 dispatch", plan, weight, group),
            _launch("TP2, FP8 dispatch", plan.replace(tp=2, ep=2), weight, group),
            _launch("TP4, BF16 dispatch", plan.replace(dispatch_dtype="bf16"), weight, 0),
        ),
        (
            "Change TP until the size divides.",
            "With DeepEP, SGLang overwrites EP with TP (_a2a_ep_size), so experts are never sliced. "
            "The width is the same at every TP.",
        ),
    )


def _scale_layouts(plan: Plan, _: str) -> Lesson:
    most = scale_layouts.MOST_ROWS_FOR_8X4
    return Lesson(
        f"Why does a call work with {most + 1} tokens, and fail with {most}?",
        (
            "NVFP4 kernels read scales in tiles, so the scales are reordered and filled up to whole tiles. "
            "For a few tokens, a tile of 128 rows is mostly filler.",
            f"So at {most} rows or fewer, vLLM gives the TRT-LLM back end tiles of 8 rows. That path cannot also "
            "widen the rows, and raises an error when asked to.",
            "This is a rule of one call, scaled_fp4_quant, and not of TP or EP. vLLM's own TRT-LLM kernel never "
            "asks for padding, so only code that calls it directly meets the error.",
        ),
        ("Activations", "NVFP4", "Scale layout", "padded_n"),
        f"The bytes that hold the scales, for rows of {_CALL_WIDTH} values widened to {_CALL_PADDED}. "
        "Hatching is filler. Read from the source, not recorded.",
        (
            _call(most, by_padded_n=True),
            _call(most + 1, by_padded_n=True),
            _call(most, by_padded_n=False),
            _launch(f"A whole launch: {plan.model.name} at {plan.layout.label}", plan),
        ),
    )


def _call(rows: int, *, by_padded_n: bool) -> Attempt:
    layout = scale_layouts.vllm_layout(rows, "trtllm")
    title = f"{rows} rows, " + (f"padded_n={_CALL_PADDED}" if by_padded_n else "input padded beforehand")
    if by_padded_n and layout == "8x4":
        return Attempt(
            title,
            Status.REFUSED,
            f"vLLM picks {layout}, where it will not pad.",
            engine_error=scale_layouts.PADDED_N_REFUSAL,
        )
    columns = _CALL_PADDED // _NVFP4_GROUP
    tall, wide = scale_layouts.stored_shape(rows, columns, layout)
    scales = Span(0, rows * columns, tall * wide)
    tile = scale_layouts.TILE_ROWS[layout] * scale_layouts.TILE_COLUMNS
    label = f"{scales.size} scales in {scales.allocated} bytes: {scales.allocated // tile} tiles of {layout}"
    how = "pads as it quantizes" if by_padded_n else "has nothing left to pad"
    return Attempt(
        title, Status.PADDED, f"vLLM picks {layout} and {how}.", strip=Strip(((scales, label),), 0)
    )


_LESSONS: dict[str, Callable[[Plan, str], Lesson]] = {
    "cut-blocks": _cut_blocks,
    "one-projection": _one_projection,
    "stored-not-online": _stored_not_online,
    "activation-groups": _activation_groups,
    "scale-layouts": _scale_layouts,
}
