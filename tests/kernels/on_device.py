"""`make gpu`: the device tests, then the benchmark and its GPU targets.

PYTHONPATH=dashboard python -m tests.kernels.on_device [TIMINGS.json]

Needs torch, Triton, numpy and pytest. Exits 1 if a test fails, a target is missed, or there is no GPU.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

from shardscope.kernels.devices import no_gpu_reason

LEAST_SHARE_OF_COPY = 0.9
LEAST_NOISE = 0.01
"""Two kernels that are both bound by memory tie, and a tie must not fail at random."""
BENCH = "from shardscope.kernels.bench.printing import print_benchmark; print_benchmark('cuda', as_json=True)"


def missed_targets(report):
    """A peer that could not run is a miss too: nothing shows that it would have been slower."""
    yield from report["failures"]
    groups = {}
    for timing in report["timings"]:
        if timing["op"] in ("quantize", "copy"):
            groups.setdefault(f"{timing['format']} {timing.get('label', '')}".strip(), []).append(timing)
    for name, (ours, copy, *peers) in groups.items():
        if (share := ours["gb_s"] / copy["gb_s"]) < LEAST_SHARE_OF_COPY:
            yield f"{name} reaches {share:.0%} of the copy's bandwidth"
        for peer in peers:
            noise_us = max(LEAST_NOISE * peer["median_us"], (ours["spread_us"] + peer["spread_us"]) / 2)
            if ours["median_us"] > peer["median_us"] + noise_us:
                yield f"{name} takes {ours['median_us'] / peer['median_us']:.2f}× as long as {peer['implementation']}"


def main():
    # The host's own pytest plugins may be broken, and these tests use none.
    tests = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "--noconftest", Path(__file__).with_name("test_device.py")],
        env=os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
    )
    if reason := no_gpu_reason():
        sys.exit(f"No kernel was run or timed: {reason}.")
    report = subprocess.check_output([sys.executable, "-c", BENCH], text=True)
    for path in sys.argv[1:2]:
        Path(path).write_text(report)
    missed = list(missed_targets(json.loads(report)))
    print("\n".join(f"MISSED: {target}" for target in missed) or "Every speed target is met.")
    sys.exit(1 if tests.returncode or missed else 0)


if __name__ == "__main__":
    main()
