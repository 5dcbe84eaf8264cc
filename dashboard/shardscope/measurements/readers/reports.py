"""The JSON that benchmark tools write. Only the fields named here are ever kept."""

import re

from shardscope.core.errors import ShardscopeError
from shardscope.measurements.names import ENGINE_LABELS, engine_id
from shardscope.measurements.readers.documents import (
    OFFLINE,
    ONE_BATCH,
    SPECULATIVE,
    Document,
    at,
    fields_at,
    is_true,
    number_at,
)
from shardscope.measurements.readers.engines import served, sglang_run, vllm_run
from shardscope.measurements.readers.headers import field_named, scale_of
from shardscope.measurements.schema import METRICS, RUN_FIELDS, Record, quoted

_ONE_BATCH = {
    "concurrency": "batch_size",
    "input_len": "input_len",
    "output_len": "output_len",
    "output_tok_s": "output_throughput",
    "total_tok_s": "overall_throughput",
    "tpot_seconds": "median_decode_latency",
    "ttft_seconds": "prefill_latency last_ttft",
    "series": "run_name",
}
_INFERENCEX = {
    "model": "model",
    "quant": "precision",
    "gpu": "hw hardware",
    "engine": "framework",
    "tp": "tp decode_tp",
    "ep": "ep decode_ep",
    "concurrency": "conc",
    "input_len": "isl",
    "output_len": "osl",
    "output_tok_s_per_gpu": "output_tput_per_gpu",
    "tpot_seconds": "mean_tpot",
    "ttft_seconds": "mean_ttft",
}
# Its inter-token latency counts the wait for the first token, so it is no time per output token.
_LLMPERF = {
    "model": "model",
    "concurrency": "num_concurrent_requests",
    "input_len": "mean_input_tokens results_number_input_tokens_mean",
    "output_len": "mean_output_tokens results_number_output_tokens_mean",
    "output_tok_s": "results_mean_output_throughput_token_per_s",
    "ttft_seconds": "results_ttft_s_mean",
    "completed": "results_num_completed_requests",
    "failed": "results_number_errors",
}
_DECODE_BENCH = {
    "concurrency": "concurrency",
    "input_len": "context_tokens",
    "output_tok_s": "aggregate_tps",
    "tpot_seconds": "inter_token_latency_avg",
    "ttft_seconds": "ttft_avg",
    "completed": "num_completed completed_request_count",
    "failed": "num_errors",
}
# Its time_per_output_token_ms counts the first token too, which the other tools leave out.
_GUIDELLM_MEANS = {
    "output_tok_s": "output_tokens_per_second",
    "tpot_ms": "inter_token_latency_ms",
    "ttft_ms": "time_to_first_token_ms",
    "mean_concurrency": "request_concurrency",
    "input_len": "prompt_token_count",
    "output_len": "output_token_count",
}


def runs_of(document: Document) -> list[Record]:
    if "overall_throughput" in document:
        return [fields_at(document, **_ONE_BATCH) | {"engine": "sglang", "caveat": ONE_BATCH}]
    if "output_throughput" in document and "successful_requests" in document:
        return [served(document) | {"engine": "sglang", "caveat": OFFLINE}]
    if "output_throughput" in document:
        sglang = {"server_info", "total_output_tokens_retokenized", "random_range_ratio"} & set(document)
        return [sglang_run(document) if sglang else vllm_run(document)]
    if at(document, "output_token_throughput") or at(document, "records.output_token_throughput"):
        return [_aiperf(document)]
    if isinstance(document.get("benchmarks"), list):
        return [_guidellm(benchmark) for benchmark in document["benchmarks"]]
    cells = document.get("results")
    if isinstance(cells, list) and any(at(cell, "aggregate_tps") is not None for cell in cells):
        return [_decode_bench(cell, document.get("metadata")) for cell in cells]
    if set(METRICS) & set(document):
        return [dict(document)]
    if {"tokens_per_second", "elapsed_time"} <= set(document):
        run = fields_at(document, model="model_id", total_tok_s="tokens_per_second", completed="num_requests")
        return [run | {"engine": "vllm", "caveat": OFFLINE}]
    if "output_tput_per_gpu" in document:
        return [_inferencex(document)]
    if at(document, "metrics.output_tput_per_gpu") is not None:  # as its API gives them
        return [_inferencex({**document, **document["metrics"]})]
    if _LLMPERF["output_tok_s"] in document:
        return [fields_at(document, **_LLMPERF)]
    if {"Output token throughput (tok/s)", "Output Throughput (tok/s)"} & set(document):
        return [_evalscope(document)]
    if {"error_type", "serve_overrides"} <= set(document):
        raise ShardscopeError(f"this is a sweep's record of a failure: {quoted(document.get('error'))}.")
    if {"architectures", "model_type"} & set(document):
        raise ShardscopeError("this is a model's config, not a benchmark result.")
    raise ShardscopeError(
        "there is no output throughput. Expected `output_throughput` (vLLM, SGLang), "
        "`output_token_throughput` (AIPerf), `benchmarks` (GuideLLM) or a result of InferenceX, "
        "evalscope, llmperf or llm-inference-bench."
    )


def _inferencex(document: Document) -> Record:
    run = fields_at(document, **_INFERENCEX)
    run["engine"] = engine_id(str(run["engine"] or ""))
    release = re.search(r":v(\d+\.\d+\.\d+)", str(document.get("image")))
    run["engine_version"] = release and release[1]
    # Its `tp` counts the GPUs, also where attention is data-parallel.
    apart = is_true(document.get("disagg"))
    run |= {"tp": None, "ep": None} if apart else {"gpus": run["tp"]}
    if is_true(at(document, "dp_attention", "decode_dp_attention")) and not apart:
        run |= {"attention_dp": run["tp"]} if run["engine"] == "sglang" else {"dp": run["tp"], "tp": 1}
    caveats = {
        SPECULATIVE: at(document, "spec_decoding", "spec_method") not in (None, "", "none"),
        "prefill and decode on separate GPUs": apart,
    }
    return run | {"caveat": ", ".join(caveat for caveat, applies in caveats.items() if applies)}


def _decode_bench(cell: Document, metadata: object) -> Record:
    """llm-inference-bench times decoding alone, at a given context. A negative rate is no measurement."""
    run = fields_at(cell, **_DECODE_BENCH)
    if (run["output_tok_s"] or 0) < 0:
        return {}
    return run | {
        "model": at(metadata, "model"),
        "engine": engine if (engine := engine_id(str(at(metadata, "engine")))) in ENGINE_LABELS else None,
        "dataset": "sustained decode",
        "output_len": number_at(metadata, "max_tokens"),
        "tpot_ms": run["tpot_ms"] or None,
        "caveat": SPECULATIVE if number_at(cell, "spec_accept_rate") else None,
    }


def _evalscope(document: Document) -> Record:
    """Read evalscope's JSON, whose keys are the labels of its table."""
    run: Record = {}
    for label, value in document.items():
        name = field_named(label, loosely=False)
        # -1 stands for no limit, or for what was not measured.
        if name and name in RUN_FIELDS and RUN_FIELDS[name].type is not str and value != -1:
            name = name if scale_of(label) == 1 else name.replace("_ms", "_seconds")
            run |= fields_at({name: value}, **{name: name})
    return run


def _aiperf(document: Document) -> Record:
    metrics, config = at(document, "records") or document, document.get("input_config")
    run = fields_at(
        {"metrics": metrics, "config": config},
        output_tok_s="metrics.output_token_throughput.avg",
        total_tok_s="metrics.total_token_throughput.avg",
        concurrency="config.loadgen.concurrency config.perf_analyzer.stimulus.concurrency config.concurrency",
        request_rate="config.loadgen.request_rate",
        completed="metrics.request_count.avg",
        failed="metrics.error_request_count.avg",
    )
    for side in ("input", "output"):
        asked = number_at(config, f"input.prompt.{side}_tokens.mean")
        length = asked or number_at(metrics, f"{side}_sequence_length.avg")
        run[f"{side}_len"] = length and round(length)
    times = {
        "tpot_ms": at(metrics, "inter_token_latency"),
        "ttft_ms": at(metrics, "time_to_first_token", "ttft"),
    }
    run |= {name: number_at(time, "avg") for name, time in times.items() if at(time, "unit") in ("ms", None)}
    models = at(config, "endpoint.model_names", "model_names", "model")
    endpoints = _values(at(document, "telemetry_data.endpoints"))
    gpus = [at(gpu, "gpu_name") for endpoint in endpoints for gpu in _values(at(endpoint, "gpus"))]
    return run | {
        "model": models[0] if isinstance(models, list) and len(models) == 1 else None,
        "gpu": gpus[0] if gpus and gpus.count(gpus[0]) == len(gpus) else None,
        "notes": "the run was cancelled" if document.get("was_cancelled") is True else None,
    }


def _values(mapping: object) -> list[object]:
    return list(mapping.values()) if isinstance(mapping, dict) else []


def _guidellm(benchmark: object) -> Record:
    means = {name: f"metrics.{metric}.successful.mean" for name, metric in _GUIDELLM_MEANS.items()}
    run = fields_at(benchmark, model="config.backend.model worker.backend_model", **means)
    totals, config = (
        at(benchmark, "metrics.request_totals", "request_totals"),
        at(benchmark, "config", "args"),
    )
    strategy = at(config, "strategy.type_")
    # A strategy's own max_concurrency is a default; only the profile's was asked for.
    limit = "strategy.streams" if strategy == "concurrent" else "profile.max_concurrency"
    run["concurrency"] = None if strategy == "synchronous" else number_at(config, limit)
    run["request_rate"] = number_at(config, "strategy.rate")
    run["notes"] = f"GuideLLM strategy: {strategy}" if isinstance(strategy, str) else None
    return run | fields_at(totals, completed="successful", failed="errored")
