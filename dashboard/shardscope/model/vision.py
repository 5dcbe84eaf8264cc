"""Vision towers: a transformer of their own, split by TP like the language model."""

import math
from collections.abc import Mapping, Sequence

from shardscope.model.decoder import COLUMN, ROW, Decoder, Stack, up_projection
from shardscope.model.fields import MAX_LAYERS
from shardscope.model.weights import Part, Role, Unsplit, Weight


class Tower(Stack):
    def __init__(
        self,
        model: Decoder,
        prefix: str,
        *,
        quantizable: bool = True,
        defaults: Mapping[str, int] | None = None,
        hidden: str = "hidden_size",
    ) -> None:
        self.model, self.quantizable = model, quantizable
        self.fields = fields = model.config.section("vision_config").with_defaults(defaults or {})
        depth = fields.size("depth", "num_hidden_layers", "vt_num_hidden_layers", most=MAX_LAYERS)
        super().__init__(prefix, depth, fields.size(hidden, "vt_hidden_size"))
        self.merged = self.hidden * fields.size("spatial_merge_size", default=2, most=64) ** 2
        listed = isinstance(fields.values.get("patch_size"), list)
        sides = fields.sizes("patch_size")[:2] if listed else [fields.size("patch_size", default=14)] * 2
        patch = 3 * fields.size("temporal_patch_size", default=1) * math.prod(sides)
        self.keep(self.hidden * (patch + fields.optional("num_position_embeddings")))

    def keep(self, values: int) -> None:
        """Count 16-bit values that every rank holds."""
        self.model.unsplit.append(Unsplit((), 2 * values))

    def blocks(self, attention: Sequence[str], mlp: Sequence[str], *, width: int = 0) -> None:
        """Add the blocks. Each list names the inputs, then the one that comes out. Three in `mlp` make it gated.

        An empty list stands for layers that the engines never quantize.
        """
        heads = self.fields.size("num_heads", "num_attention_heads", "vt_num_attention_heads")
        kv_heads = self.fields.size("num_key_value_heads", default=heads)
        width = width or self.fields.size("intermediate_size", "vt_intermediate_size")
        inner = self.fields.size("qkv_hidden_size", default=self.hidden)
        if inner % heads:
            raise self.fields.wrong("hidden_size", f"a multiple of the tower's {heads} heads")
        keys = (Part(name, inner // heads * kv_heads, kv_heads, "KV heads", copied=True) for name in "KV")
        name, up = up_projection(width, gated=len(mlp) == 3)
        attention, mlp = (attention, mlp) if self.quantizable else ((), ())
        qkv = [Part("Q", inner, heads), *keys]
        self.add("vision.qkv_proj", COLUMN, qkv, self.hidden, self.layers, attention[:-1])
        self.output("vision.o_proj", self.layers, heads, inner // heads, attention[-1:])
        self.add(f"vision.{name}", COLUMN, up, self.hidden, self.layers, mlp[:-1])
        self.add("vision.down_proj", ROW, self.hidden, width, self.layers, mlp[-1:])
        self.model.weights += self.weights

    def projector(
        self,
        modules: Sequence[str],
        columns: int,
        width: int,
        rows: int,
        copies: int = 1,
        name: str = "projector",
    ) -> None:
        up, parts = up_projection(width, gated=len(modules) == 3)
        layers, stored = tuple(range(copies)), tuple(modules) if self.quantizable else ()
        self.model.weights += [
            Weight(f"{name}.{up}", Role.VISION, COLUMN, parts, columns, layers, stored[:-1]),
            Weight(f"{name}.down_proj", Role.VISION, ROW, (Part("down", rows),), width, layers, stored[-1:]),
        ]
