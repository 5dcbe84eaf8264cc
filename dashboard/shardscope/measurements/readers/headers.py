"""The column names that people use, and the field that each one means."""

import re
from functools import lru_cache

from shardscope.measurements.schema import RUN_FIELDS

LAYOUT = "layout"
"""LAYOUT, LENGTHS and SUCCESS are no fields, but columns of labels such as "TP4 EP4", "1024/128" and "98%"."""
LENGTHS = "lengths"
SUCCESS = "success"

_NAMES = {
    "model": "model name, model id, model path, checkpoint",
    "quant": "quantization, quantisation, precision",
    "gpu": "gpu type, gpu name, gpu model, hardware, device, accelerator",
    "gpus": "gpu count, num gpus, n gpus, number of gpus, no of gpus, total gpus",
    "engine": "framework, inference engine, serving engine",
    "engine_version": "version, release",
    "tp": "tp size, tp degree, tensor parallel, tensor parallel size, tensor parallelism",
    "ep": "ep size, expert parallel, expert parallel size, expert parallelism",
    "dp": "dp size, data parallel, data parallel size, data parallelism",
    "pp": "pp size, pipeline parallel, pipeline parallel size, pipeline parallelism",
    "attention_dp": "attn dp, attn dp size, attention dp size",
    "replicas": "num replicas, instances",
    "concurrency": "conc, max concurrency, concurrency limit, max request concurrency, "
    "maximum request concurrency, number of concurrency, concur, concurrent requests, concurrent users, users, clients",
    "mean_concurrency": "avg concurrency, average concurrency",
    "request_rate": "request rate (req/s), request rate (rps)",
    "dataset": "dataset name, workload",
    "input_len": "isl, input length, input tokens, prompt tokens, prompt len, prompt length, "
    "random input len, input sequence length (tokens), input tokens per request, input sequence length",
    "output_len": "osl, output length, output tokens, random output len, "
    "output sequence length (tokens), output tokens per request, output sequence length",
    "output_tok_s": "output throughput, output token throughput, output throughput (tok/s), output tps, "
    "output token throughput (tok/s), out tok/s, gen tok/s, generation throughput, generated tok/s, "
    "output token throughput (per sec), output tput (tok/s), output (tok/s), output tput, gen/s",
    "output_tok_s_per_gpu": "tok/s/gpu, tps/gpu, output throughput per gpu, throughput per gpu, "
    "throughput per gpu (tok/s), throughput (tok/s/gpu), output tput/gpu, output tput/gpu (tok/s)",
    "total_tok_s": "total throughput, total token throughput, total throughput (tok/s), "
    "total token throughput (tok/s)",
    "unspecified_tok_s": "throughput unspecified",
    "tpot_ms": "tpot, time per output token (ms), ms/token",
    "ttft_ms": "ttft, time to first token (ms)",
    "completed": "successful requests, completed requests, succeed requests, success requests, "
    "request count, request count (count), request count (requests)",
    "failed": "failed requests, errors, failures, error request count, error request count (requests)",
    "series": "label",
    LAYOUT: "layout, parallelism, parallel layout, config, configuration, setup",
    LENGTHS: "isl/osl, input/output, in/out, input/output length, sequence length (isl/osl)",
    SUCCESS: "success rate, success rate (%), success",
    "licence": "license",
    "notes": "note, comment, comments, remarks",
}
# These count only where no column has a plainer name for the same field.
_LOOSE_NAMES = {
    "output_tok_s": "tok/s, t/s, tps, throughput, throughput (tok/s), token throughput",
    "concurrency": "batch, batch size",
    "engine": "backend",
    "quant": "format",
}
_IN_SECONDS = re.compile(r"[(\[_ ](s|secs?|seconds)[)\]]?\s*$", re.IGNORECASE)
_MEAN = re.compile(r"(?<![a-z])(mean|avg|average)(?![a-z])", re.IGNORECASE)
_MEANS = ("tpot_ms", "ttft_ms", "input_len", "output_len")
"""These fields are means anyway, unlike the concurrency."""
_SPELLINGS = {"token": "tok", "tokens": "tok", "toks": "tok", "sec": "s", "second": "s", "per": ""}


def squash(name: str) -> str:
    """Spell a name so that 'Output Tokens / sec' and 'output_tok_s' come out the same."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", name.replace("#", " num "))
    return "".join(_SPELLINGS.get(word.lower(), word.lower()) for word in words)


def _by_name(names: dict[str, str]) -> dict[str, str]:
    return {squash(name): field for field, text in names.items() for name in text.split(",")}


_PLAIN = _by_name(_NAMES) | {squash(field): field for field in RUN_FIELDS}
_LOOSE = _by_name(_LOOSE_NAMES)


def field_named(name: str, *, loosely: bool = True) -> str | None:
    name = name[:80]
    return _plainly(name) or _time_in_seconds(name) or (_LOOSE.get(squash(name)) if loosely else None)


def _plainly(name: str) -> str | None:
    mean = _PLAIN.get(squash(_MEAN.sub(" ", name)))
    return mean if mean in _MEANS else _PLAIN.get(squash(name))


@lru_cache(maxsize=64)
def scale_of(name: str) -> int:
    return 1000 if _time_in_seconds(name) else 1


def _time_in_seconds(name: str) -> str | None:
    in_milliseconds, replaced = _IN_SECONDS.subn(" ms", name[:80])
    field = _plainly(in_milliseconds) if replaced else None
    return field if field in ("tpot_ms", "ttft_ms") else None
