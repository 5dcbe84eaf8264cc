"""What one cell of a table says about its run: a number with its unit and bound, or conditions in words."""

import re

from shardscope.measurements.export import unguarded
from shardscope.measurements.names import ENGINE_LABELS, engine_id
from shardscope.measurements.readers import numerals
from shardscope.measurements.readers.grid import CellValue
from shardscope.measurements.readers.headers import LAYOUT, LENGTHS, SUCCESS, scale_of
from shardscope.measurements.readers.labels import label_conditions, not_understood
from shardscope.measurements.schema import MAX_TEXT, METRICS, RUN_FIELDS, Record

_NO_LIMIT = ("inf", "infinity", "∞", "unlimited", "not set", "-1", "-1.0", "-1.00")
_PLAIN = re.compile(r"[0-9]{1,20}(\.[0-9]{1,20})?")
_FIGURE = re.compile(
    r"(?P<lower>over |more than |>=?|≥)?(?P<approx>about |approx\.? |~|≈)?\s*(?P<number>.*?)"
    r"(?P<thousands> ?k)?(?:(?P<plus>\+)|(?<=\d)\s*(?:[-–—~]|to)\s*(?P<top>[\d.,]+))?"
    r"\s*(?P<time>ms|s|sec)?\s*(?P<aside>\([^()]*\)|(?:±|\+/-)\s*[\d.,]+%?)?"
)
_UNITS = {
    **dict.fromkeys(METRICS, r"\s*(tok(en)?s?(/| per )s(ec(ond)?)?|t/s|tps)\b"),
    **{name: rf"^{name}\s*=?\s*" for name in ("tp", "ep", "dp", "pp")},
    "concurrency": r"^c\s*=?\s*|\s*(users?|streams?|concurrent)$",
    "gpus": r"\s*(x|×|gpus?)$",
}
_LONGEST_FIGURE = 60
_FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}

_COUNTED_GPU = re.compile(r"(?P<count>\d{1,4})\s*[x×]\s*(?P<gpu>\D.*)", re.IGNORECASE)
_GPU_COUNTED = re.compile(r"(?P<gpu>.+?)\s+[x×]\s*(?P<count>\d{1,4})", re.IGNORECASE)
_ENGINE_RELEASE = re.compile(r"(?P<engine>[a-z -]{1,20}?)[ =]*v?(?P<release>\d+\.\d\S*)", re.IGNORECASE)
_ALL_SUCCEEDED = re.compile(r"(100|1)([.,]0+)?|100([.,]0+)? ?%|(?P<all>\d+) ?/ ?(?P=all)|yes|true|ok|✓|✅")


def figure(name: str, cell: CellValue) -> tuple[CellValue, dict[str, str]]:
    """Split a cell into its number and whatever stands around it and suits the field `name`."""
    if not isinstance(cell, str) or _PLAIN.fullmatch(cell):
        return cell, {}
    text = cell.translate(_FULL_WIDTH).lower()
    short = len(text) <= _LONGEST_FIGURE
    found = short and _FIGURE.fullmatch(re.sub(_UNITS.get(name, ""), "", text))
    around = {part: said for part, said in found.groupdict().items() if said} if found else {}
    number, allowed = around.pop("number", ""), {"aside"}
    if name in (*METRICS, "ttft_ms"):
        allowed |= {"lower", "approx", "plus", "top"}
    if name.endswith("_ms"):
        allowed.add("time")
    elif name in METRICS or name.endswith("_len"):
        allowed.add("thousands")
    return (number, around) if set(around) <= allowed and numerals.readings(number) else (text, {})


def readings(name: str, cell: CellValue) -> dict[str, float]:
    return numerals.readings(figure(name, cell)[0], whole=RUN_FIELDS[name].type is int)


def number_fields(name: str, cell: CellValue, heading: str, marks: set[str]) -> Record:
    """Read a cell of numbers. A range or a remark goes into `notes`."""
    text = str(cell).lower()
    if text in numerals.BLANKS or (name in ("concurrency", "request_rate") and text in _NO_LIMIT):
        return {}
    if name == "ep" and text in ("no", "off", "false"):
        return {"ep": 1}
    number, around = figure(name, cell)
    if "thousands" in around and name.endswith("_len"):
        return {"dataset": f"{cell} {name.removesuffix('put_len')}"}  # 8k may be 8,000 or 8,192.
    scale = {None: scale_of(heading), "ms": 1}.get(around.get("time"), 1000)
    scale *= 1000 if "thousands" in around else 1
    value = numerals.chosen(str(number), readings(name, cell), marks)
    value = round(value * scale, 9) if scale != 1 else value
    # A mean length has decimals.
    fields: Record = {name: round(value) if value.is_integer() or name.endswith("_len") else value}
    if around.keys() & {"lower", "plus", "top"}:
        fields["bound"] = "lower"
    elif around.keys() & {"approx", "thousands"}:
        fields["bound"] = "approx"
    if around.keys() & {"top", "aside"}:
        fields["notes"] = f"{heading}: {cell}"
    if "aside" in around and name in ("gpus", "tp", "ep", "dp", "pp", "attention_dp", "replicas"):
        fields["caveat"] = not_understood(f"{name} {cell}")
    return fields


def word_fields(name: str, cell: CellValue, verbatim: bool) -> Record:
    """Read a cell of words. Only our own export is `verbatim`: elsewhere a cell may name other conditions too."""
    text = unguarded(str(cell))
    if verbatim and name in RUN_FIELDS:
        return {name: text}
    if name in (LAYOUT, LENGTHS, SUCCESS) and text.lower() in numerals.BLANKS:
        return {}
    if name == LAYOUT:
        return label_conditions(text[:MAX_TEXT]) | {"series": text}
    if name == "quant" and "kv" in text.lower():
        return label_conditions(text[:MAX_TEXT])
    if name == LENGTHS:
        both = re.fullmatch(r"(\d{1,9})\s*[/,x×]\s*(\d{1,9})", text)
        return {"input_len": int(both[1]), "output_len": int(both[2])} if both else {"dataset": text}
    if name == SUCCESS:
        caveat = f"{text} of the requests succeeded" if "%" in text else f"a success rate of {text}"
        return {} if _ALL_SUCCEEDED.fullmatch(text.lower()) else {"caveat": caveat}
    if name == "gpu" and (counted := _COUNTED_GPU.fullmatch(text) or _GPU_COUNTED.fullmatch(text)):
        return {"gpu": counted["gpu"], "gpus": int(counted["count"])}
    if name == "engine":
        # Benchmark clients call the protocol that they speak a "backend".
        return {} if text.startswith("openai") else engine_conditions(text)
    return {name: text.lower() if name == "bound" else text}


def engine_conditions(text: str) -> Record:
    """Read 'vLLM 0.16.0' or 'vllm==0.16.0' as an engine and a release."""
    named = _ENGINE_RELEASE.fullmatch(text)
    if named and engine_id(named["engine"]) in ENGINE_LABELS:
        return {"engine": engine_id(named["engine"]), "engine_version": named["release"]}
    engine, _, release = (part.strip() for part in text.partition("=="))
    return {"engine": engine_id(engine)} | ({"engine_version": release} if release else {})
