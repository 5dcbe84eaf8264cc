"""What a label such as 'FP8, 2 × TP4 EP off' says about a run. It is understood whole, or the run gets a caveat."""

import re

from shardscope.measurements.names import QUANT_WORD, quant_class
from shardscope.measurements.schema import Record, quoted

_IS = r"\s*[=:]?\s*"
_SIZE = r"(\d{1,4})(?![.\d])"
_FP8 = r"fp8(?:_e4m3)?"
_KV = r"kv(?:[ _-]cache)?(?:[ _-]dtype)?"
_ALL_RANKS = "all"
# Each phrase gives a field, and its value unless the phrase holds it. Longer phrases come before their parts.
_PHRASES: list[tuple[str, str, object]] = [
    (rf"{_FP8}[ _-]{_KV}|{_KV}{_IS}{_FP8}", "launch_options", "kv_cache_dtype fp8"),
    (rf"att(?:entio)?n[ _-]?dp{_IS}{_SIZE}", "attention_dp", None),
    (rf"{_SIZE}\s*[x×]?\s*gpus?", "gpus", None),
    (rf"{_SIZE}\s*(?:[x×](?=\s*tp)|replicas?)", "replicas", None),
    (rf"(?:no|without)[ -]ep|ep{_IS}(?:off|no|false|disabled)", "ep", 1),
    *((rf"{name}{_IS}{_SIZE}", name, None) for name in ("tp", "ep", "dp", "pp")),
    (rf"(?:with )?ep(?:{_IS}(?:on|yes|true|enabled))?", "ep", _ALL_RANKS),
    (rf"[x×]\s*{_SIZE}", "replicas", None),
    (rf"({QUANT_WORD})(?: weights)?", "quant", None),
]
# A phrase ends with its word, or where the next size begins, as in TP4DP2.
_PHRASE = [
    (re.compile(rf"(?:{pattern})(?:(?![a-z])|(?=[tedp]p))"), name, value) for pattern, name, value in _PHRASES
]
_BETWEEN = re.compile(r"[\s,;+/()\[\]_·&-]*")
_WORD = re.compile(r"[^\s,;+/()\[\]_·&-]+")


def label_conditions(label: str) -> Record:
    """Read a label. If a word is not understood, the format and a bare EP are unknown, since it may change them."""
    text, whole, place = label.lower(), True, 0
    found: Record = {}
    while (place := _BETWEEN.match(text, place).end()) < len(text):  # type: ignore[union-attr]
        phrases = ((pattern.match(text, place), name, value) for pattern, name, value in _PHRASE)
        match, name, value = next((each for each in phrases if each[0]), (None, "", None))
        if match is None:
            whole, place = False, _WORD.match(text, place).end()  # type: ignore[union-attr]
            continue
        said = next(filter(None, match.groups()), "")
        value = value or (quant_class(said) if name == "quant" else int(said))
        whole &= found.setdefault(name, value) == value
        place = match.end()
    if found.get("ep") == _ALL_RANKS:
        whole &= "tp" in found
        found["ep"] = found["tp"] * found.get("dp", 1) if whole else None
    if whole:
        return {"ep": 1} | found if "tp" in found else found
    return found | {"quant": None, "caveat": not_understood(label)}


def not_understood(text: str) -> str:
    return f"{quoted(text.strip())} was not understood in full"
