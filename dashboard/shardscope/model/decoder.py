"""The pieces that language models are composed of. A family calls those it has, on the layers that have them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from shardscope.model.caches import Cache
from shardscope.model.context import MAX_TOKENS
from shardscope.model.fields import MAX_EXPERTS, MAX_LAYERS, Fields, text_fields
from shardscope.model.weights import Parallel, Part, Role, Unsplit, Weight

Layers = tuple[int, ...]
GATED = ("gate_proj", "up_proj", "down_proj")
FUSED = ("gate_up_proj", "down_proj")
NUMBERED = ("w1", "w3", "w2")
NOT_GATED = ("up_proj", "down_proj")
COLUMN, ROW, REPLICATED = Parallel.COLUMN, Parallel.ROW, Parallel.REPLICATED
EXPERT_COUNTS = ("n_routed_experts", "num_local_experts", "num_experts", "moe_num_experts")
_TOP_K = (
    "num_experts_per_tok",
    "top_k_experts",
    "experts_per_token",
    "num_experts_per_token",
    "moe_top_k",
    "moe_k",
)
_ROLES = {role.value: role for role in Role} | {
    "self_attn": Role.ATTENTION,
    "linear_attn": Role.DELTANET,
    "shared_experts": Role.SHARED,
    "latent": Role.SHARED,
}


def up_projection(width: int, *, gated: bool) -> tuple[str, tuple[Part, ...]]:
    """Return the name and the parts of an MLP's first projection."""
    names = ("gate", "up") if gated else ("up",)
    return f"{'_'.join(names)}_proj", tuple(Part(name, width) for name in names)


class Stack:
    """A Stack holds repeated layers under one checkpoint prefix, and the weights added to them so far."""

    def __init__(self, prefix: str, count: int, hidden: int) -> None:
        self.prefix, self.hidden = prefix, hidden
        self.layers: Layers = tuple(range(count))
        self.weights: list[Weight] = []
        self.unsplit: list[Unsplit] = []

    def add(
        self,
        name: str,
        parallel: Parallel,
        parts: Sequence[Part] | int,
        columns: int,
        layers: Layers,
        modules: Iterable[str] | None = None,
        **details: Any,
    ) -> None:
        """Add a weight to `layers`, if there are any. A number for `parts` is one part of that many rows.

        The start of `name` gives the role. Unless `modules` are given, the checkpoint uses that name too.
        """
        plain, role = name.partition("[")[0], _ROLES[name.partition(".")[0]]
        if isinstance(parts, int):
            parts = [Part(plain.rpartition(".")[2].removesuffix("_proj"), parts)]
        if layers:
            stored = tuple(f"{self.prefix}.{{}}.{each}" for each in ([plain] if modules is None else modules))
            self.weights.append(
                Weight(name, role, parallel, tuple(parts), columns, layers, stored, **details)
            )

    def output(self, name: str, layers: Layers, heads: int, width: int, modules: Iterable[str]) -> None:
        """Add the projection from `heads` heads of `width` values back to the hidden size."""
        self.add(name, ROW, self.hidden, heads * width, layers, modules, column_heads=heads)

    def others(self, layers: Iterable[int]) -> Layers:
        return tuple(sorted(set(self.layers).difference(layers)))


class Decoder(Stack):
    """A Decoder collects a language model's weights and caches as a family describes them."""

    def __init__(self, config: Fields) -> None:
        self.config = config
        self.text = text_fields(config)
        listed = len(self.text.items("layers_block_type")[: MAX_LAYERS + 1])
        usual = listed if 0 < listed <= MAX_LAYERS else None
        count = self.text.size("num_hidden_layers", default=usual, most=MAX_LAYERS)
        super().__init__("model.layers", count, self.text.size("hidden_size"))
        self.caches: list[Cache] = []
        self.unmodelled: list[str] = []
        self.top_k = 0
        self.tied = False
        self.quantization: Mapping[str, Any] | None = None
        """`quantization` replaces the config's `quantization_config`, where the engines rewrite that."""

    def assume(self, **defaults: Any) -> None:
        """Assume what transformers, and so the engines, take for fields that the config leaves out."""
        self.text = self.text.with_defaults(defaults)

    def assume_sliding(self, period: int) -> None:
        """Unless the config lists its layers, give all but the last of every `period` a sliding window."""
        full = self.every(period)
        self.assume(layer_types=["full_attention" if n in full else "sliding_attention" for n in self.layers])

    def where(self, name: str, *wanted: object, values: Sequence[object] | None = None) -> Layers:
        """Return the layers whose entry in the per-layer list `name` is one of `wanted`."""
        values = self.text.items(name) if values is None else values
        if values and len(values) < len(self.layers):
            raise self.text.wrong(name, f"as long as `num_hidden_layers` ({len(self.layers)})")
        return tuple(layer for layer, value in zip(self.layers, values, strict=False) if value in wanted)

    def every(self, step: int) -> Layers:
        return self.layers[step - 1 :: step]

    def attention(
        self,
        layers: Layers | None = None,
        *,
        module: str = "self_attn",
        heads: int = 0,
        kv_heads: int = 0,
        head_dim: int = 0,
        value_dim: int = 0,
        names: Sequence[str] = ("q_proj", "k_proj", "v_proj", "o_proj"),
        output_gate: bool = False,
        extra_parts: Sequence[Part] = (),
        variant: str = "",
    ) -> None:
        """Add grouped-query attention. With fewer KV heads than ranks, ranks hold copies."""
        text, layers = self.text, self.layers if layers is None else layers
        heads = heads or text.size("num_attention_heads")
        kv_heads = kv_heads or text.size("num_key_value_heads", default=heads)
        head_dim = head_dim or text.size("head_dim", "attention_head_dim", default=self.hidden // heads)
        if not head_dim:
            raise text.wrong("num_attention_heads", "at most `hidden_size`")
        suffix, value_dim = f"[{variant}]" if variant else "", value_dim or head_dim
        parts = [
            Part("Q + gate" if output_gate else "Q", heads * head_dim * (1 + output_gate), heads),
            Part("K", kv_heads * head_dim, kv_heads, "KV heads", copied=True),
            Part("V", kv_heads * value_dim, kv_heads, "KV heads", copied=True),
            *extra_parts,
        ]
        *inputs, output = (f"{module}.{name}" for name in names)
        self.add(f"self_attn.qkv_proj{suffix}", COLUMN, parts, self.hidden, layers, inputs)
        self.output(f"self_attn.o_proj{suffix}", layers, heads, value_dim, [output])
        sliding, width = set(self._sliding_layers()).intersection(layers), head_dim + value_dim
        self.caches += [
            Cache(tuple(sorted(sliding)), kv_heads, width, text.optional("sliding_window", most=MAX_TOKENS)),
            Cache(tuple(layer for layer in layers if layer not in sliding), kv_heads, width),
        ]

    def _sliding_layers(self) -> Layers:
        if "layer_types" in self.text:
            return self.where("layer_types", "sliding_attention")
        slides = "sliding_window" in self.text and self.text.flag("use_sliding_window", True)
        return self.layers if slides else ()

    def latent_attention(self, layers: Layers | None = None, *, output_gate: bool = False) -> None:
        """Add MLA: a replicated projection down to the latents, then projections up, split by heads."""
        text, hidden, layers = self.text, self.hidden, self.layers if layers is None else layers
        heads, q_rank = text.size("num_attention_heads"), text.optional("q_lora_rank")
        kv_rank, value = text.size("kv_lora_rank"), text.size("v_head_dim")
        nope, rope = text.size("qk_nope_head_dim"), text.size("qk_rope_head_dim")
        query, gate = Part("Q", heads * (nope + rope), heads), Part("gate", heads * value, heads)
        latents = [Part("Q latent", q_rank), Part("KV latent", kv_rank + rope)]
        modules = ["self_attn.q_a_proj", "self_attn.kv_a_proj_with_mqa"]
        if q_rank and output_gate:
            parts = [*(replace(part, heads=1, copied=True) for part in latents), gate]
            modules.append("self_attn.g_proj")
            self.add("self_attn.fused_qkv_a_g_proj", COLUMN, parts, hidden, layers, modules)
        elif q_rank:
            name = "self_attn.fused_qkv_a_proj"
            self.add(name, REPLICATED, latents, hidden, layers, modules, holds_latents=True)
        elif output_gate:
            self.add("self_attn.g_proj", COLUMN, [gate], hidden, layers)
        if q_rank:
            self.add("self_attn.q_b_proj", COLUMN, [query], q_rank, layers)
        else:
            self.add("self_attn.kv_a_proj_with_mqa", REPLICATED, kv_rank + rope, hidden, layers)
            self.add("self_attn.q_proj", COLUMN, [query], hidden, layers)
        keys_and_values = Part("K + V", heads * (nope + value), heads)
        self.add("self_attn.kv_b_proj", COLUMN, [keys_and_values], kv_rank, layers, absorbed=True)
        self.output("self_attn.o_proj", layers, heads, value, ["self_attn.o_proj"])
        # Sparse attention's FP8 cache has a float32 scale for 128 values, and keeps the rotary part in 16 bits.
        fp8_bytes = kv_rank + kv_rank // 32 + 2 * rope if "index_topk" in text else 0
        self.caches.append(Cache(layers, 1, kv_rank + rope, fp8_bytes=fp8_bytes, latent=True))
        if "index_topk" in text:
            own = self.where("indexer_types", "full") if "indexer_types" in text else layers
            self.indexer(own, "self_attn", q_rank or hidden)

    def indexer(self, layers: Layers, module: str, columns: int, ratio: int = 1) -> None:
        """Add the replicated scorer of sparse attention. It keeps one FP8 key for every `ratio` tokens."""
        heads, width = self.text.size("index_n_heads"), self.text.size("index_head_dim")
        modules = [f"{module}.indexer.wq_b"]
        self.add("self_attn.indexer.wq_b", REPLICATED, heads * width, columns, layers, modules)
        self.unsplit.append(Unsplit(layers, 2 * (heads + width) * self.hidden))
        self.caches.append(Cache(layers, 1, width + 4, value_bytes=1, tokens_per_entry=ratio, latent=True))

    def mlp(self, layers: Layers | None = None, width: int = 0, module: str = "mlp", **options: Any) -> None:
        if layers := self.layers if layers is None else layers:
            self._pair("mlp", layers, width or self.text.size("intermediate_size"), module, **options)

    def shared_experts(self, layers: Layers, width: int, module: str, **options: Any) -> None:
        if width:
            self._pair("shared_experts", layers, width, module, **options)

    def experts(
        self, layers: Layers, width: int, module: str = "mlp", *, router_bytes: int = 2, **options: Any
    ) -> None:
        count, self.top_k = self.text.size(*EXPERT_COUNTS, most=MAX_EXPERTS), self.text.optional(*_TOP_K)
        self._pair("experts", layers, width, f"{module}.experts.0".lstrip("."), experts=count, **options)
        self.unsplit.append(Unsplit(layers, count * self.hidden * router_bytes, count * self.hidden))

    def expert_latents(self, layers: Layers, width: int, modules: Sequence[str]) -> None:
        """Add the replicated projections into and out of experts that work on `width` values, if they do."""
        if width:
            self.add("latent.fc1_proj", REPLICATED, width, self.hidden, layers, modules[:1])
            self.add("latent.fc2_proj", REPLICATED, self.hidden, width, layers, modules[1:])

    def _pair(
        self,
        section: str,
        layers: Layers,
        width: int,
        module: str,
        names: Sequence[str] = GATED,
        hidden: int = 0,
        **details: Any,
    ) -> None:
        """Add an up projection, usually with a gate, and its down projection, whose name is the last."""
        hidden, modules = hidden or self.hidden, [f"{module}.{name}" for name in names]
        name, parts = up_projection(width, gated=names != NOT_GATED)
        # The engines give a layer of experts one format, so every projection has a say in both weights.
        up, down = (modules, modules) if section == "experts" else (modules[:-1], modules[-1:])
        self.add(f"{section}.{name}", COLUMN, parts, hidden, layers, up, **details)
        self.add(f"{section}.down_proj", ROW, hidden, width, layers, down, **details)

    def vocabulary(self, *, tied: bool = False) -> None:
        self.tied = self.text.flag("tie_word_embeddings", self.config.flag("tie_word_embeddings", tied))
        parts = (Part("tokens", self.text.size("vocab_size")),)
        shape = (Role.VOCAB, COLUMN, parts, self.hidden)
        self.weights.append(Weight("embed_tokens", *shape))
        if not self.tied:
            self.weights.append(Weight("lm_head", *shape, modules=("lm_head",)))
