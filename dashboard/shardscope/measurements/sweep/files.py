"""The scripts and parameter files of a sweep. They record all that a run needs to find its plan again."""

import io
import json
import re
import shlex
import stat
import time
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from shardscope.core.errors import ShardscopeError
from shardscope.core.numbers import listed
from shardscope.engines.nodes import gpus_per_node, processes
from shardscope.measurements.serving.commands import sglang_benchmark
from shardscope.measurements.serving.matching import PlannedSetup
from shardscope.measurements.sweep import replicas
from shardscope.measurements.sweep.server import Server
from shardscope.planning.plan import Plan

SCRIPT, RESULTS = "run.sh", "results.json"
REPEATS = 3
USUAL_LENGTH = 1024
USUAL_CONCURRENCIES = (1, 32, 256)
SPARE_TOKENS = 128
"""A random prompt may come out a little longer when the server tokenizes it again."""

_PATIENCE_S = 3600
"""A server gets this long to start, since it may download the model."""
_CONTINUES_SINCE = "0.35"

_TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    undefined=StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters.update(quote=shlex.quote, shell=shlex.join)
_TEMPLATES.globals.update(RESULTS=RESULTS, REPEATS=REPEATS, PATIENCE_S=_PATIENCE_S)


@dataclass(frozen=True, slots=True)
class Workload:
    input_len: int
    output_len: int
    concurrencies: tuple[int, ...] = USUAL_CONCURRENCIES

    @property
    def loads(self) -> list[tuple[int, int]]:
        return [(concurrency, max(8, 4 * concurrency)) for concurrency in self.concurrencies]

    @property
    def label(self) -> str:
        lengths = f"{self.input_len:,} tokens in and {self.output_len:,} out"
        return f"{lengths}, at concurrency {listed(self.concurrencies)}, {REPEATS} times each"


class Sweep(NamedTuple):
    files: dict[str, str]
    plans: list[Plan]
    workload: Workload
    remarks: list[str]

    def zipped(self, folder: str) -> bytes:
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w") as archive:
            for name, text in self.files.items():
                entry = zipfile.ZipInfo(f"{folder}/{name}", time.localtime()[:6])
                entry.external_attr = (stat.S_IFREG | (0o755 if name.endswith(SCRIPT) else 0o644)) << 16
                archive.writestr(entry, text)
        return content.getvalue()


def sweep_of(
    plans: Sequence[Plan],
    *,
    input_len: int | None = None,
    output_len: int | None = None,
    concurrencies: Sequence[int] = (),
) -> Sweep:
    """Write the sweep. A script runs one engine on one machine, so each other GPU or release gets a folder."""
    servers: list[Server] = []
    remarks = []
    for plan in plans:
        if why := _why_not(plan, [server.plan for server in servers]):
            remarks.append(f"Left out: {plan.label} on {plan.release.label} {why}.")
        else:
            servers.append(Server(plan))
    if not servers:
        raise ShardscopeError("\n".join(["There is nothing to benchmark.", *remarks]))
    kept = [server.plan for server in servers]
    workload = _workload(kept, input_len, output_len, concurrencies)
    placeholders = dict.fromkeys(each.model for each in servers if each.model.startswith("path/to/"))
    remarks += [f"In {SCRIPT}, replace {path} with the checkpoint's folder." for path in placeholders]
    machines: dict[tuple[str, str], list[Server]] = {}
    for server in servers:
        machines.setdefault((str(server.plan.release), server.plan.gpu.name), []).append(server)
    files: dict[str, str] = {}
    for number, (machine, members) in enumerate(machines.items(), 1):
        folder = f"{_slug(' '.join([str(number), *machine]))}/" if len(machines) > 1 else ""
        files |= {folder + name: text for name, text in _files(members, workload).items()}
    return Sweep(files, kept, workload, remarks)


def _why_not(plan: Plan, earlier: list[Plan]) -> str:
    if plan.starts is False and not plan.comes_up:
        return "does not start"
    if processes(plan.launch)[-1].node:
        return f"needs more than one node of {gpus_per_node(plan.launch)}, and a sweep runs on one"
    if any((PlannedSetup.of(plan), plan.layout) == (PlannedSetup.of(each), each.layout) for each in earlier):
        return "differs from another only in what a result does not record, such as the context length"
    return ""


def _workload(
    plans: list[Plan], input_len: int | None, output_len: int | None, concurrencies: Sequence[int]
) -> Workload:
    """Where a context or a number of users was asked for, the workload is that need."""
    shortest = min(plans, key=lambda plan: plan.max_model_len)
    usual = min(USUAL_LENGTH, max(1, shortest.max_model_len // 4))
    output_len, prompt = output_len or usual, usual
    loads: Sequence[int] = USUAL_CONCURRENCIES
    if asked := next((plan.launch.cache for plan in plans if plan.states_need), None):
        if asked.max_model_len:
            length = min(asked.max_model_len, shortest.max_model_len)
            prompt = max(1, length - output_len - min(SPARE_TOKENS, usual))
        held = min(plan.requests_at((input_len or prompt) + output_len) for plan in plans)
        loads = (1, asked.requests) if asked.requests > 1 else [n for n in loads if n <= max(1, held)]
    workload = Workload(input_len or prompt, output_len, tuple(sorted(set(concurrencies or loads))))
    if workload.input_len + workload.output_len >= shortest.max_model_len:
        raise ShardscopeError(
            f"{workload.input_len:,} tokens in and {workload.output_len:,} out must be fewer than the context "
            f"of {shortest.layout.label}, which is {shortest.max_model_len:,}."
        )
    return workload


def _files(servers: list[Server], workload: Workload) -> dict[str, str]:
    release, gpu = servers[0].plan.release, servers[0].plan.gpu
    files, balanced = {}, any(server.replicas > 1 for server in servers)
    if balanced:
        files["replicas.py"] = Path(replicas.__file__).read_text(encoding="utf-8")
    if release.engine == "vllm":
        sweeps = _vllm_sweeps(servers)
        for name, group in sweeps.items():
            files[f"{name}.json"] = _json({_slug(server.label): server.sizes for server in group})
        lengths = {"random_input_len": workload.input_len, "random_output_len": workload.output_len}
        # As many requests warm up as run at once, so that every replica and DP rank gets some.
        files["bench-params.json"] = _json(
            [
                lengths | {"max_concurrency": n, "num_warmups": n, "num_prompts": sent}
                for n, sent in workload.loads
            ]
        )
        tools = "vllm python3 curl" if balanced else "vllm python3"
        own = {"sweeps": sweeps, "continues": release.since(_CONTINUES_SINCE), "tools": tools}
    else:
        own = {"module": sglang_benchmark(release), "tools": "python curl"}
    script = _TEMPLATES.get_template(f"{release.engine}.sh").render(
        own, servers=servers, workload=workload, gpu=gpu.name, port=servers[0].plan.engine.port
    )
    return {SCRIPT: script} | files


def _vllm_sweeps(servers: list[Server]) -> dict[str, list[Server]]:
    """The servers of one `vllm bench sweep`, and so of one parameter file, differ only in their sizes."""
    groups: dict[tuple[str, ...], list[Server]] = {}
    for server in servers:
        placing = server.replica_flags if server.replicas > 1 else ""
        key = (placing, server.environment, *server.shared_words, *server.metadata)
        groups.setdefault(key, []).append(server)
    return {f"serve-params-{number}": group for number, group in enumerate(groups.values(), 1)}


def _slug(text: str) -> str:
    return "-".join(re.findall(r"[a-z\d]+(?:\.\d+)*", text.lower().replace("×", "x")))[:80]


def _json(value: object) -> str:
    return json.dumps(value, indent=2) + "\n"
