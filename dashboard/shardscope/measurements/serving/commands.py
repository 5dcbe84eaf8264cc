"""The benchmark command that would produce the data which a plan lacks."""

import shlex
from collections.abc import Mapping

from shardscope.engines.releases import Release
from shardscope.measurements.serving.matching import PlannedSetup
from shardscope.planning.plan import Plan

_CONCURRENCIES = "1 8 32 128"
_LENGTHS = "--random-input-len 1024 --random-output-len 1024"
_LOAD = '--max-concurrency "$c" --num-prompts "$((c * 10))"'


def benchmark_command(plan: Plan) -> str:
    """Write a shell loop that measures the plan's server, or its first replica, into results.jsonl."""
    release, model = plan.release, shlex.quote(plan.model.name)
    if release.engine == "vllm":
        # Metadata is the only way for the layout and the GPU to get into vLLM's file.
        sizes = plan.layout.to_dict() | {"replicas": 1}
        sizes = {name: size for name, size in sizes.items() if size > 1 or name in ("tp", "ep")}
        setup = {"gpu": plan.gpu.name, "engine": "vllm", "engine_version": release.version, **sizes}
        pairs = [f"{name}={value}" for name, value in (setup | recorded(plan)).items()]
        lines = [
            f"vllm bench serve --model {model}",
            "--dataset-name random --ignore-eos",
            _LENGTHS,
            _LOAD,
            "--save-result --append-result --result-filename results.jsonl",
            f"--metadata {shlex.join(pairs[:2])}",
            shlex.join(pairs[2:]),
        ]
    else:
        lines = [
            f"python -m {sglang_benchmark(release)} --backend sglang --model {model}",
            "--dataset-name random --random-range-ratio 1",
            _LENGTHS,
            _LOAD,
            f"--tag {shlex.quote(sglang_tag({'gpu': plan.gpu.name} | recorded(plan)))}",
            "--output-file results.jsonl",
        ]
    command = " \\\n    ".join(lines)
    return f"for c in {_CONCURRENCIES}; do\n  {command}\ndone"


def recorded(plan: Plan) -> dict[str, object]:
    """Return the format and the options, which neither engine's benchmark records of its own accord."""
    target = PlannedSetup.of(plan)
    return ({"quant": target.quant} if target.quant else {}) | {"launch_options": target.launch_options}


def sglang_benchmark(release: Release) -> str:
    return "sglang.benchmark.server_traffic" if release.since("1.0") else "sglang.bench_serving"


def sglang_tag(conditions: Mapping[str, object]) -> str:
    """SGLang's benchmark has no --metadata, but the reader takes such a tag for the same."""
    return "; ".join(f"{name}={value}" for name, value in conditions.items())
