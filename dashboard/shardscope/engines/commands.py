"""A launch as the processes that start it, each on its own GPUs and ports."""

from dataclasses import replace
from typing import Any

from shardscope.engines.engine import engine_of
from shardscope.engines.invocation import Flag, Invocation
from shardscope.engines.launch import Launch
from shardscope.engines.nodes import Process, nodes_per_server, processes

DEVICES = "CUDA_VISIBLE_DEVICES"
ATTENTION_DP_PORT_STEP = 100
"""With attention DP, an SGLang server also takes a run of ports from its own plus 233."""


def invocations(launch: Launch, **limits: Any) -> tuple[Invocation, ...]:
    """Return an invocation for each server and node. `limits` are the options that make the launch fit."""
    engine = engine_of(launch)
    values = launch.options | limits
    if values["memory_fraction"] == engine.limits.default_fraction(launch):
        values["memory_fraction"] = None
    server = engine.invocation(launch, values)
    flags = dict(server.flags)
    if method := engine.at_load_method(launch):
        flags["quantization"] = Flag("--quantization", method)
    if launch.model.remote_code:
        flags["trust_remote_code"] = Flag("--trust-remote-code")
    return tuple(_placed(launch, replace(server, flags=flags), process) for process in processes(launch))


def _placed(launch: Launch, server: Invocation, process: Process) -> Invocation:
    engine, flags, variables = engine_of(launch), dict(server.flags), server.variables
    if (nodes := nodes_per_server(launch)) > 1:
        flags["nodes"] = Flag("--nnodes", str(nodes))
        flags["node_rank"] = Flag("--node-rank", str(process.node_rank))
        flags |= engine.rendezvous(f"NODE{process.node - process.node_rank}_IP", process.node_rank)
    elif launch.layout.replicas > 1:
        step = ATTENTION_DP_PORT_STEP if launch.layout.attention_dp > 1 else 1
        flags["port"] = Flag("--port", str(engine.port + process.place * step))
        variables = {DEVICES: ",".join(map(str, process.devices)), **variables}
    return Invocation(server.program, flags, variables, process.node)
