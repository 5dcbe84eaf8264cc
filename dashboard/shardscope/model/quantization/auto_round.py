"""Intel AutoRound: weight-only integers, packed as GPTQ or AWQ packs them, with overrides by module."""

import re

from shardscope.core.formats import SIXTEEN_BIT, UNKNOWN_FORMAT, Format
from shardscope.model.fields import Fields
from shardscope.model.quantization.names import Matcher
from shardscope.model.quantization.native import int_format
from shardscope.model.quantization.scheme import Scheme

METHOD = "auto-round"
_GPTQ, _AWQ = "auto_round:auto_gptq", "auto_round:auto_awq"
_PATTERN = re.compile(r"[*+?^$()\[\]{}|\\]")


def auto_round(fields: Fields, config: Fields, match: Matcher) -> Scheme:
    data_type, packing = fields.text("data_type", "int"), fields.text("packing_format", _GPTQ)
    if data_type != "int" or packing not in (_GPTQ, _AWQ):
        return Scheme(UNKNOWN_FORMAT, unmodelled=[f"AutoRound's {data_type[:20]} packed as {packing[:40]}"])
    scheme = Scheme(vision=False)

    def read(own: Fields) -> Format:
        bits = own.size("bits", default=fields.size("bits"))
        if bits >= 16:
            return SIXTEEN_BIT
        group = own.size("group_size", default=fields.size("group_size", least=-1), least=-1)
        symmetric = own.flag("sym", fields.flag("sym", True))
        if group not in (-1, 32, 64, 128) or (packing == _GPTQ and not symmetric):
            kind = "symmetric" if symmetric else "asymmetric"
            scheme.unmodelled.append(f"AutoRound's {kind} groups of {group} packed as {packing}")
            return UNKNOWN_FORMAT
        return int_format(METHOD, bits, group, scheme.unmodelled, zero_points=not symmetric)

    usual = read(fields)
    listed = {name: read(own) for name, own in fields.section("extra_config").sections().items()}
    patterns = [name for name in listed if _PATTERN.search(name)]
    first = match.first(f".*?(?:{pattern})" for pattern in patterns)
    blocks = _blocks(fields)

    def assigned(module: str) -> Format | None:
        words = module.split(".")
        suffixes = (".".join(words[start:]) for start in range(len(words)))
        named = next(filter(None, map(listed.get, suffixes)), None)
        return named or (None if (position := first(module)) is None else listed[patterns[position]])

    scheme.assigned, scheme.format = assigned, usual
    if blocks:
        scheme.covered = lambda module: module.startswith(blocks)
        scheme.vision = True
    return scheme


def _blocks(fields: Fields) -> tuple[str, ...]:
    """Return the prefixes of the modules that were quantized, or none if that is the whole decoder."""
    for name in ("block_name_to_quantize", "to_quant_block_names"):
        if name in fields:
            is_text = isinstance(fields.values[name], str)
            return tuple(fields.text(name).split(",") if is_text else fields.texts(name))
    return ()
