"""How long a plan, a search and `shardscope check` take. Run: python -m tests.benchmarks.planning"""

import statistics
import subprocess
import sys
import time
from pathlib import Path

import shardscope as ss


def medians_ms(jobs, repeats):
    """The jobs take turns, so that a change in the machine's load meets them all."""
    times = {name: [] for name in jobs}
    for _ in range(repeats):
        for name, job in jobs.items():
            start = time.perf_counter()
            job()
            times[name].append(1000 * (time.perf_counter() - start))
    return {name: statistics.median(samples) for name, samples in times.items()}


def compare(title, jobs, repeats):
    print(f"{title} (median of {repeats})")
    medians = medians_ms(jobs, repeats)
    first = next(iter(medians.values()))
    for name, median in medians.items():
        print(f"  {name:34} {median:8.1f} ms  {median / first:5.2f}×")


def main():
    r1 = ss.load_model("deepseek-ai/DeepSeek-R1")
    models = {
        "DeepSeek-R1": r1,
        "ten times the layers": ss.load_model(r1, edit={"num_hidden_layers": 610}),
        "ten times the experts": ss.load_model(r1, edit={"n_routed_experts": 2560}),
    }
    plans = {name: lambda m=model: ss.plan(m, gpu="h200", tp=8).to_dict() for name, model in models.items()}
    compare("One plan at TP8", plans, 200)
    searches = {e: lambda e=e: ss.layouts(r1, gpu="h200", gpus=16, engine=e) for e in ("vllm", "sglang")}
    compare("Every layout of DeepSeek-R1 on 16 H200s", searches, 11)
    check = [Path(sys.executable).with_name("shardscope"), "check", "MiniMax-M2.5", "--gpu", "rtx-pro-6000"]
    commands = {
        'python -c "import panel"': [sys.executable, "-c", "import panel"],
        "shardscope check, with fixes": [*check, "--tp", "8", "--engine", "vllm==0.16.0"],
    }
    processes = {name: lambda c=c: subprocess.run(c, capture_output=True) for name, c in commands.items()}
    compare("Whole processes", processes, 11)


if __name__ == "__main__":
    main()
