"""What differs between the engines, behind one set of names."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from shardscope.engines import defects  # noqa: F401  Its rules are among `all_rules`.
from shardscope.engines.architectures import Architecture
from shardscope.engines.backends import Backends
from shardscope.engines.invocation import Invocation, NamedFlags
from shardscope.engines.launch import Launch
from shardscope.engines.layer_state import Experts, Findings, LayerState
from shardscope.engines.memory import Limits, MemoryRules, visible_bytes
from shardscope.engines.rule import RULES, Rule
from shardscope.engines.sglang import architectures as sglang_architectures
from shardscope.engines.sglang import command as sglang_command
from shardscope.engines.sglang import experts as sglang_experts
from shardscope.engines.sglang import layout as sglang_layout
from shardscope.engines.sglang import limits as sglang_limits
from shardscope.engines.sglang import linear as sglang_linear
from shardscope.engines.sglang import memory as sglang_memory
from shardscope.engines.sglang import rules as sglang_rules
from shardscope.engines.vllm import architectures as vllm_architectures
from shardscope.engines.vllm import command as vllm_command
from shardscope.engines.vllm import experts as vllm_experts
from shardscope.engines.vllm import layout as vllm_layout
from shardscope.engines.vllm import limits as vllm_limits
from shardscope.engines.vllm import linear as vllm_linear
from shardscope.engines.vllm import memory as vllm_memory
from shardscope.engines.vllm import rules as vllm_rules
from shardscope.model.weights import Weight
from shardscope.sharding.layout import Layout


@dataclass(frozen=True, slots=True, kw_only=True)
class Engine:
    architectures: Mapping[str, Architecture]
    effective_layout: Callable[[Layout, Backends], Layout]
    check_launch: Callable[[Findings], None]
    notes: Callable[[Launch], Iterable[str]]
    ranks: Callable[[Launch, Weight], tuple[int, int] | None]
    replicates: Callable[[Launch, Weight], bool]
    padded_vocabulary: Callable[[Launch, int, int], int]
    stage_sizes: Callable[[int, int], list[int]]
    select_linear_kernel: Callable[[LayerState], None]
    select_expert_kernel: Callable[[Experts], None]
    fuses_shared_expert: Callable[[Launch], bool]
    invocation: Callable[[Launch, Mapping[str, Any]], Invocation]
    """`invocation` gives one server with these values of the options, before that is placed on GPUs and nodes."""
    rendezvous: Callable[[str, int], NamedFlags]
    """`rendezvous` gives the flags by which the node of a rank finds the server's first one, at an address."""
    at_load_method: Callable[[Launch], str | None]
    """This gives the value of `--quantization`, or None if the launch needs none or the release has none."""
    port: int
    limits: Limits
    memory: MemoryRules
    all_reduce: str
    """The published timings have the engine's own all-reduce kernel under this name."""
    uneven_heads: Rule
    has_attention_dp: bool
    has_dispatch_dtype: bool
    dp_shares_experts: bool
    """DP ranks share one set of experts, so EP is off or spans tp × dp. Otherwise any divisor of tp will do."""

    def ranks_per_copy(self, launch: Launch) -> int:
        """Return how many ranks would hold one copy of the model between them, if nothing were replicated."""
        return launch.layout.tp * (launch.layout.dp if self.dp_shares_experts and launch.model.experts else 1)

    def fraction(self, launch: Launch) -> float:
        return float(launch.cache.memory_fraction or self.limits.default_fraction(launch))

    def budget_bytes(self, launch: Launch) -> int:
        return int(visible_bytes(launch) * self.fraction(launch))


ENGINE_RULES = {
    "vllm": Engine(
        architectures=vllm_architectures.ARCHITECTURES,
        effective_layout=vllm_layout.effective_layout,
        check_launch=vllm_layout.check_launch,
        notes=vllm_layout.notes,
        ranks=vllm_layout.ranks,
        replicates=lambda launch, weight: False,
        padded_vocabulary=vllm_layout.padded_vocabulary,
        stage_sizes=vllm_layout.stage_sizes,
        select_linear_kernel=vllm_linear.select_linear_kernel,
        select_expert_kernel=vllm_experts.select_expert_kernel,
        fuses_shared_expert=lambda launch: False,
        invocation=vllm_command.invocation,
        rendezvous=vllm_command.rendezvous,
        at_load_method=vllm_command.at_load_method,
        port=8000,
        limits=vllm_limits,
        memory=vllm_memory,
        all_reduce="vLLM_custom_graph",
        uneven_heads=vllm_rules.UNEVEN_HEADS,
        has_attention_dp=False,
        has_dispatch_dtype=False,
        dp_shares_experts=True,
    ),
    "sglang": Engine(
        architectures=sglang_architectures.ARCHITECTURES,
        effective_layout=sglang_layout.effective_layout,
        check_launch=sglang_layout.check_launch,
        notes=sglang_layout.notes,
        ranks=sglang_layout.ranks,
        replicates=sglang_layout.replicates,
        padded_vocabulary=sglang_layout.padded_vocabulary,
        stage_sizes=sglang_layout.stage_sizes,
        select_linear_kernel=sglang_linear.select_linear_kernel,
        select_expert_kernel=sglang_experts.select_expert_kernel,
        fuses_shared_expert=sglang_layout.fuses_shared_expert,
        invocation=sglang_command.invocation,
        rendezvous=sglang_command.rendezvous,
        at_load_method=sglang_command.at_load_method,
        port=30000,
        limits=sglang_limits,
        memory=sglang_memory,
        all_reduce="SGLang_CustomAllReduce_graph",
        uneven_heads=sglang_rules.UNEVEN_HEADS,
        has_attention_dp=True,
        has_dispatch_dtype=True,
        dp_shares_experts=False,
    ),
}


def engine_of(launch: Launch) -> Engine:
    return ENGINE_RULES[launch.release.engine]


def all_rules() -> tuple[Rule, ...]:
    return tuple(RULES)
