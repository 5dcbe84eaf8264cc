"""How vLLM chooses the kernel of routed experts."""

from shardscope.engines import rules as common
from shardscope.engines.backends import AUTO
from shardscope.engines.kernel_table import Kernel, KernelTable, select_kernel
from shardscope.engines.layer_state import Experts
from shardscope.engines.vllm import expert_rules as rules
from shardscope.engines.vllm import expert_steps as steps
from shardscope.engines.vllm.expert_tables import TABLES

UNMODELLED_BACKENDS = (
    "batched_triton",
    "deep_gemm_mega_moe",
    "flashinfer_moe_ep_cutedsl",
    "flashinfer_moe_ep_mega_deep_gemm",
    "hpc",
)
"""These back ends are not modelled with any format."""


def select_expert_kernel(experts: Experts) -> None:
    steps.dispatch(experts)
    select_kernel(experts, TABLES, _choose)


def _choose(experts: Experts, table: KernelTable) -> Kernel | None:
    """A forced back end that does not fit is a refusal, never a fallback."""
    forced, label = experts.launch.backends.moe, experts.format.label
    forced = AUTO if forced in table.ignored else forced
    if kernel := table.first(experts, forced):
        return kernel
    if forced in UNMODELLED_BACKENDS or table.leaves_out(forced, experts):
        experts.report(common.UNMODELLED, what=f"the {forced} back end for {label} on this release")
        return None
    rule = rules.FORCED_MOE_UNFIT if table.knows(forced) else rules.FORCED_MOE_UNKNOWN
    experts.report(
        rules.NO_MOE_KERNEL if forced == AUTO else rule, backend=forced, family=table.family, format=label
    )
    return None
