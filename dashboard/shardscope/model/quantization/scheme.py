"""Giving each weight the format that a quantization config assigns to its modules."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from shardscope.core.formats import SIXTEEN_BIT, Format
from shardscope.model.quantization.names import Test, spellings
from shardscope.model.weights import Role, Weight


def _never(name: str) -> bool:
    return False


@dataclass
class Scheme:
    """A Scheme is one checkpoint's way of saying which module has which format."""

    format: Format = SIXTEEN_BIT
    """`format` is for modules that are neither skipped nor `assigned`."""
    skipped: Test = _never
    skipped_by_whole_name: Test | None = None
    """This test reads the list at its narrowest, where that is narrower than the checkpoint means it."""
    assigned: Callable[[str], Format | None] | None = None
    covered: Test | None = None
    experts: Format | None = None
    """`experts` replaces `format` for routed experts."""
    lm_head: bool = False
    vision: bool = True
    fp8_cache: bool = False
    undeclared: bool = False
    """The config is ModelOpt's, but does not name its method."""
    unmodelled: list[str] = field(default_factory=list)

    def _assigned_format(self, module: str) -> Format | None:
        return next(filter(None, map(self.assigned, spellings(module))), None) if self.assigned else None

    def formats(self, weight: Weight, layer: int) -> set[Format]:
        """Return the formats of a weight's parts in one layer. More than one is the checkpoint's mistake."""
        usual = self.experts if self.experts and weight.experts else self.format
        if not {Role.VOCAB: self.lm_head, Role.VISION: self.vision}.get(weight.role, True):
            usual = SIXTEEN_BIT
        fused = weight.fused_module.format(layer)
        if not weight.modules or any(map(self.skipped, spellings(fused))):
            return {SIXTEEN_BIT}
        if self.covered and not any(map(self.covered, spellings(fused))):
            usual = SIXTEEN_BIT
        modules = [module.format(layer) for module in weight.modules]
        return {
            SIXTEEN_BIT
            if any(map(self.skipped, spellings(module)))
            else self._assigned_format(module) or self._assigned_format(fused) or usual
            for module in modules
        }

    def loosely_listed(self, weight: Weight) -> bool:
        """Tell whether the weight is stored in 16 bits, but the list names only a parent or a suffix of it."""
        is_left_out = weight.modules and not weight.format.quantized and weight.role is not Role.VOCAB
        if not (self.skipped_by_whole_name and is_left_out):
            return False
        layer = weight.layers[0] if weight.layers else 0
        names = (module.format(layer) for module in (*weight.modules, weight.fused_module))
        return not any(self.skipped_by_whole_name(spelling) for name in names for spelling in spellings(name))


def apply_scheme(scheme: Scheme, weights: Iterable[Weight]) -> tuple[list[Weight], list[str]]:
    """Split each weight by format, and name those that are half listed. The commonest format keeps the name."""
    result, half_listed = [], []
    for weight in weights:
        layers: dict[Format, list[int]] = {}
        mixed = set()
        for layer in weight.layers or (0,):
            formats = scheme.formats(weight, layer)
            chosen = min(formats, key=lambda format: (format.bits, format.label))
            layers.setdefault(chosen, []).append(layer)
            if len(formats) > 1:
                mixed.add(chosen)
        names: list[str] = []
        for format in sorted(layers, key=lambda format: -len(layers[format])):
            name = f"{weight.name}[{format.label}]" if names else weight.name
            if name in names:
                name += f"[{len(names) + 1}]"
            names.append(name)
            own_layers = weight.layers and tuple(layers[format])
            result.append(replace(weight, name=name, format=format, layers=own_layers))
            if format in mixed:
                half_listed.append(name)
    return result, half_listed
