"""Results as the benchmarks of vLLM, SGLang and llmperf print them, alone or inside a log."""

import re

from shardscope.core.errors import ShardscopeError
from shardscope.measurements.readers.documents import OFFLINE, mean_lengths, number
from shardscope.measurements.schema import RUN_FIELDS, Record, check_row_count

# Capitals matter: they tell these from "Peak output token throughput" and "Max request concurrency".
_LABELS = {
    "Backend": "backend",
    "Traffic request rate": "request_rate",
    "Request rate configured (RPS)": "request_rate",
    "Maximum request concurrency": "concurrency",
    "Max request concurrency": "concurrency",
    "Max reqeuest concurrency": "concurrency",  # as older SGLang spells it
    "Concurrency": "mean_concurrency",
    "Successful requests": "completed",
    "Failed requests": "failed",
    "Total input tokens": "total_input_tokens",
    "Total generated tokens": "total_output_tokens",
    "Output token throughput (tok/s)": "output_tok_s",
    "Total token throughput (tok/s)": "total_tok_s",
    "Total Token throughput (tok/s)": "total_tok_s",
    "Mean TTFT (ms)": "ttft_ms",
    "Mean TPOT (ms)": "tpot_ms",
}
_ENTRY = re.compile(
    rf"= (?P<title>[A-Z][\w -]{{1,60}}) =|(?P<end>={{40}})|"
    rf"(?P<label>{'|'.join(map(re.escape, _LABELS))}):[^\S\n]*(?P<value>[^\n]*)"
)
_TITLE = "Serving Benchmark Result"
_OFFLINE_TITLE = "Offline Throughput Benchmark Result"

_NUMBER = r"\d{1,12}(?:\.\d{1,20})?"
# Each group is named after its field.
_VLLM_OFFLINE = (
    rf"Throughput: {_NUMBER} requests/s, (?P<total_tok_s>{_NUMBER}) (?:total )?tokens/s"
    rf"(?:, (?P<output_tok_s>{_NUMBER}) output tokens/s)?"
)
_LLMPERF = (
    rf"Errored Requests: (?P<failed>{_NUMBER})\n(?:[^\n]{{0,300}}\n){{0,20}}? *"
    rf"Overall Output Throughput: (?P<output_tok_s>{_NUMBER})\s+"
    rf"Number Of Completed Requests: (?P<completed>{_NUMBER})"
)


def read_console(text: str) -> list[Record]:
    """Return no runs if the text is no such printout."""
    if f"= {_TITLE} =" in text or "Output token throughput (tok/s):" in text:
        return _read_tables(text)
    return [
        {name: float(value) for name, value in found.groupdict().items() if value} | constant
        for pattern, constant in ((_VLLM_OFFLINE, {"engine": "vllm", "caveat": OFFLINE}), (_LLMPERF, {}))
        for found in re.finditer(pattern, text)
    ]


def _read_tables(text: str) -> list[Record]:
    """Read a run from each result table. Others, such as SGLang's steady-state table, repeat the labels."""
    tables: list[tuple[int, dict[str, str]]] = []
    # Pasted lines may lack their title.
    inside, fresh, caveat = True, True, ""
    line, seen = 1, 0
    for entry in _ENTRY.finditer(text):
        line, seen = line + text.count("\n", seen, entry.start()), entry.start()
        if not entry["label"]:
            inside, fresh = entry["title"] in (_TITLE, _OFFLINE_TITLE, None), True
            caveat = OFFLINE if entry["title"] == _OFFLINE_TITLE else ""
        elif inside:
            name = _LABELS[entry["label"]]
            if fresh or name in tables[-1][1]:
                tables.append((line, {"caveat": caveat}))
                check_row_count(len(tables), "it")
            tables[-1][1][name], fresh = entry["value"].strip(), False
    # Before a run, vLLM announces its rate and concurrency under the same labels.
    runs = [_run(line, table) for line, table in tables if {"completed", "output_tok_s"} & set(table)]
    if not runs:
        raise ShardscopeError(f"there is no table of results under '{_TITLE}'.")
    return runs


def _run(line: int, table: dict[str, str]) -> Record:
    where = f"the table at line {line}"
    # Only SGLang's own protocol says which engine answered.
    engine = "sglang" if table.pop("backend", "").startswith("sglang") else None
    caveat = table.pop("caveat")
    try:
        values = {name: number(text, name) for name, text in table.items()}
        run = {name: value for name, value in values.items() if name in RUN_FIELDS} | mean_lengths(values)
    except ShardscopeError as error:
        raise ShardscopeError(f"in {where}, {error}") from None
    if run.get("output_tok_s") is None:
        raise ShardscopeError(f"{where} has no 'Output token throughput (tok/s)'. Is it cut short?")
    return run | {"engine": engine, "caveat": caveat}
