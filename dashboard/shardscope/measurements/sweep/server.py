"""A plan's own launch command, taken apart for a sweep's scripts."""

import shlex
from dataclasses import dataclass, replace
from functools import cached_property

from shardscope.engines.commands import DEVICES
from shardscope.engines.invocation import Invocation
from shardscope.measurements.serving.commands import recorded, sglang_tag
from shardscope.measurements.sweep import replicas
from shardscope.planning.plan import Plan

_SIZES = ("tp", "dp", "pp", "ep")


@dataclass(frozen=True)
class Server:
    plan: Plan

    @property
    def label(self) -> str:
        return self.plan.layout.label

    @property
    def replicas(self) -> int:
        return self.plan.layout.replicas

    @property
    def replica_flags(self) -> str:
        return f"--replicas {self.replicas} --gpus-each {self.plan.layout.gpus // self.replicas}"

    @property
    def ports(self) -> list[str]:
        """Return the ports of the engine's own servers, as expressions of the shell."""
        behind = [f"$((port + {replicas.PORT_STEP * (index + 1)}))" for index in range(self.replicas)]
        return behind if self.replicas > 1 else ["$port"]

    @cached_property
    def _invocation(self) -> Invocation:
        first = self.plan.invocations[0]
        flags = {name: flag for name, flag in first.flags.items() if name != "port"}
        variables = {name: value for name, value in first.variables.items() if name != DEVICES}
        return replace(first, flags=flags, variables=variables)

    @property
    def environment(self) -> str:
        """Return the text that stands before a command and sets the server's variables."""
        variables = {**self._invocation.variables, **dict(self.plan.launch.passed.variables)}
        return (
            f"env {shlex.join(f'{name}={value}' for name, value in variables.items())} " if variables else ""
        )

    @property
    def _own_arguments(self) -> list[str]:
        """A pasted launch keeps its other flags, but for an alias, since the benchmark asks for the model by name."""
        kept, alias = [], False
        for word in self.plan.launch.passed.arguments:
            alias = (
                word.replace("_", "-").startswith("--served-model-name") if word.startswith("-") else alias
            )
            kept += (
                []
                if alias or (word == "--trust-remote-code" and word in self._invocation.arguments)
                else [word]
            )
        return kept

    @property
    def words(self) -> list[str]:
        return [*self._invocation.program, *self._invocation.arguments, *self._own_arguments]

    @property
    def model(self) -> str:
        return str(self._invocation.flags["model"].value)

    @property
    def shared_words(self) -> list[str]:
        """Return vLLM's command without the layout, which goes into `sizes`."""
        shared = (flag for name, flag in self._invocation.flags.items() if name not in _SIZES)
        words = (word for flag in shared for word in flag.words)
        return [*self._invocation.program, *words, *self._own_arguments]

    @property
    def sizes(self) -> dict[str, int | bool]:
        """Set every size, since a sweep writes into its results only the flags that it set."""
        layout = self.plan.layout
        return {
            "tensor_parallel_size": layout.tp,
            "data_parallel_size": layout.dp,
            "pipeline_parallel_size": layout.pp,
            "enable_expert_parallel": layout.ep > 1,
        }

    @property
    def _recorded(self) -> dict[str, object]:
        renamed = {"model": self.plan.model.name} if self.model != self.plan.model.name else {}
        return recorded(self.plan) | {"replicas": self.replicas} | renamed

    @property
    def metadata(self) -> list[str]:
        return [f"{name}={value}" for name, value in self._recorded.items()]

    @property
    def tag(self) -> str:
        return sglang_tag(self._recorded)
