"""`make gpu` on a host that has torch, Triton, numpy and pytest, and nothing else."""

import os
import re
import subprocess
import sys
from importlib import metadata

import pytest
from packaging.requirements import Requirement

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="Triton needs Linux")]

# torch asks for this but starts without it, so a use of ours would go unnoticed.
WITHHELD = ("jinja2",)
HIDE_INSTALLED = """
import sys
sys.path[:] = [path for path in sys.path if not path.endswith(("site-packages", "dist-packages"))]
sys.meta_path[:] = [finder for finder in sys.meta_path if "editable" not in finder.__module__]
"""
# What the device tests and the benchmark call, as far as a CPU can go.
ON_THE_CPU = """
from dataclasses import replace
from importlib.util import find_spec
import shardscope.kernels.quantize.triton_path, shardscope.kernels.ranks
from shardscope.kernels import devices
from shardscope.kernels.bench import benchmark
from tests.kernels import on_device, test_device as tests

assert not any(map(find_spec, ["panel", "click", "pandas", "pydantic", "jinja2", "regex", "psutil", "huggingface_hub"]))
devices.free_bytes = lambda device: 2**40  # on a GPU, torch tells
plan = tests.minimax()
tests.run_shard(tests.ShardJob(plan.worst_weight.split, most_experts=1))
tests.ss.prove(plan, experts=1, tokens=1)
benchmark.SIZES["cpu"] = replace(benchmark.SIZES["cpu"], side=128, experts=1, tokens=(2,), rounds=3)
exec(on_device.BENCH.replace("cuda", "cpu"))
"""


@pytest.fixture(scope="module")
def bare_python(tmp_path_factory, request):
    packages = tmp_path_factory.mktemp("packages")
    wanted = ["torch", "triton", "numpy", "pytest"]
    for name in wanted:
        found = metadata.distribution(name)
        for entry in {file.parts[0] for file in found.files} - {"..", "__pycache__", *os.listdir(packages)}:
            (packages / entry).symlink_to(found.locate_file(entry))
        needed = [
            one for one in map(Requirement, found.requires or ()) if not one.marker or one.marker.evaluate()
        ]
        wanted += [one.name for one in needed if one.name.lower() not in (*map(str.lower, wanted), *WITHHELD)]
    (packages / "sitecustomize.py").write_text(HIDE_INSTALLED)
    variables = os.environ | {"PYTHONPATH": f"dashboard:{packages}", "CUDA_VISIBLE_DEVICES": ""}
    return lambda *arguments: subprocess.run(
        [sys.executable, *arguments],
        cwd=request.config.rootpath,
        env=variables,
        capture_output=True,
        text=True,
    )


def test_it_collects_the_device_tests_and_says_that_there_is_no_gpu(bare_python):
    done = bare_python("-m", "tests.kernels.on_device")
    assert re.search(r"^\d\d+ skipped.* in ", done.stdout, re.MULTILINE), done.stdout + done.stderr
    assert re.search(r"No kernel was run or timed: .*torch sees no GPU\.\n$", done.stderr)
    assert done.returncode == 1


def test_what_it_runs_needs_no_other_package(bare_python):
    done = bare_python("-c", ON_THE_CPU)
    assert done.returncode == 0, done.stderr
    assert '"timings"' in done.stdout
