"""The layouts that meet a need, each with the least DCP, batch limit and change of cache that it takes."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from shardscope.advice.grid import divisors, ep_sizes
from shardscope.advice.ranking import ranked
from shardscope.core.errors import ShardscopeError
from shardscope.core.numbers import ceil_div
from shardscope.engines.launch import Launch
from shardscope.engines.memory import FULL, attention_ranks, kinds_of
from shardscope.engines.nodes import nodes_per_server
from shardscope.engines.options import DEFAULTS
from shardscope.engines.placement import Placements
from shardscope.model.weights import Role
from shardscope.planning.fitting import CONTEXT_STEP, SMALLER_BATCHES, fitted, with_options
from shardscope.planning.memory import Account
from shardscope.planning.plan import Plan, plan_launch
from shardscope.planning.starting import flag_finding, start_finding
from shardscope.planning.traffic import DEFAULT_TOKENS
from shardscope.sharding.layout import Layout

MAX_SEARCH_GPUS = 128
SEARCHED = ("dcp", "max_num_seqs", "max_num_batched_tokens", "kv_cache_dtype")
SMALL_STEP_TOKENS = 2048


class Search:
    """A search varies the layout of `base`, and those of `SEARCHED` that are at their defaults and not `kept`.

    The weights are placed once for all the layouts that split them alike, and only the memory is worked out again.
    """

    def __init__(self, base: Plan, kept: Collection[str] = ()) -> None:
        self.base, model = base, base.model
        self.free = {name for name in SEARCHED if name not in kept and base.chosen[name] == DEFAULTS[name]}
        self._heads = {weight.parts[0].heads for weight in model.weights if weight.role is Role.ATTENTION}
        language = (weight for weight in model.weights if weight.role is not Role.VISION)
        self._least_bytes = sum(weight.values * weight.format.bits // 8 for weight in language)
        self._gpu_bytes = base.gpu.memory_bytes * (base.launch.cache.memory_fraction or 1)
        self._splits: dict[Layout, tuple[Placements, int] | None] = {}
        self._failed_experts: set[tuple[int, int, int]] = set()
        self._accounts: dict[Layout, Account] = {}
        self.is_possible = self._engine_takes(Layout()) and not flag_finding(base.launch)
        self._most_stages = (model.layer_count or MAX_SEARCH_GPUS) if self._engine_takes(Layout(pp=2)) else 1

    def _engine_takes(self, layout: Layout) -> bool:
        """A finding about no weight, in this simplest of layouts, holds for all others of its kind."""
        findings = self.base.source.place(replace(self.base.launch, layout=layout)).findings
        return all(finding.weight or finding.status.loads for finding in findings)

    def needs(self, **changes: int) -> list[Launch]:
        """Return the launch with its own cache, and then with an FP8 one if that may be chosen."""
        launch = with_options(self.base.launch, **changes)
        if not self.is_possible:
            return []
        may_choose = "kv_cache_dtype" in self.free and not launch.has_fp8_cache
        return [launch, with_options(launch, kv_cache_dtype="fp8")] if may_choose else [launch]

    @property
    def only_shapes_failed(self) -> bool:
        """Every split that was tried was refused, so more memory would not help."""
        return bool(self._splits) and not any(self._splits.values())

    def plans(self, gpus: int, tokens: int = DEFAULT_TOKENS, **changes: int) -> tuple[Plan, ...]:
        """Rank the layouts that meet the need, after any `changes`, with the fewest of `gpus` idle."""
        if type(gpus) is not int or not 1 <= gpus <= MAX_SEARCH_GPUS:
            raise ShardscopeError(f"gpus must be a whole number from 1 to {MAX_SEARCH_GPUS}, not {gpus!r}.")
        found: dict[Layout, Plan] = {}
        least = 1
        for need in self.needs(**changes):
            for used in range(gpus, least - 1, -1):
                if not self.may_hold(need, used):
                    break
                others = (layout for layout in self.layouts(used, idle=gpus - used) if layout not in found)
                if meeting := {each.layout: each for layout in others if (each := self.plan(need, layout))}:
                    found, least = found | meeting, used
                    break
        return ranked(found.values(), tokens)

    def best(self, gpus: int, tokens: int) -> Plan | None:
        """Return the first of `plans`. The tiers below the first are searched only if that is empty."""
        for need in self.needs()[:1]:
            flat = (
                each for each in self.layouts(gpus) if each.pp <= nodes_per_server(replace(need, layout=each))
            )
            found = ranked(filter(None, (self.plan(need, layout) for layout in flat)), tokens)
            if found and not found[0].shortened:
                return found[0]
        return next(iter(self.plans(gpus, tokens)), None)

    def layouts(self, gpus: int, idle: int = 0) -> Iterator[Layout]:
        """Yield the layouts of exactly `gpus` GPUs whose heads divide.

        A server that fits into the `idle` GPUs is left out, since it would be better with one more replica.
        """
        base = self.base
        for server in (size for size in reversed(divisors(gpus)) if size > idle):
            for pp in (size for size in divisors(server) if size <= self._most_stages):
                for dp in divisors(server // pp):
                    tp = server // pp // dp
                    has_attention_dp = base.engine.has_attention_dp and dp == 1 and base.model.experts
                    for attention_dp in divisors(tp) if has_attention_dp else [1]:
                        if not any(count % (tp // attention_dp) for count in self._heads):
                            for ep in ep_sizes(base, tp, dp):
                                yield Layout(tp, ep, dp, pp, attention_dp, gpus // server)

    def may_hold(self, need: Launch, gpus: int) -> bool:
        """No layout takes less than one copy of the weights and of the cache, or serves too long a context."""
        if 0 < self.base.engine.limits.longest_context(need) < (need.cache.max_model_len or 0):
            return False
        alone = with_options(replace(need, layout=Layout()), dcp=1)
        return self._least_bytes + _least_cache_bytes(alone) <= gpus * self._gpu_bytes

    def plan(self, need: Launch, layout: Layout) -> Plan | None:
        """Return the settled launch as a plan, if that passes the whole check."""
        launch = self.settled(need, layout)
        plan = launch and plan_launch(launch, self.base.source)
        return plan if plan and plan.works else None

    def settled(self, need: Launch, layout: Layout) -> Launch | None:
        """Return `need` in this layout, with the first options that give it room.

        A batch limit comes before DCP, which adds to every step. Neither is spent on a context that nobody asked for.
        """
        room = layout.pp * self._gpu_bytes
        least_weights = self._least_bytes / (layout.tp * layout.dp)
        if least_weights > room or self._experts_split(layout) in self._failed_experts:
            return None
        launch = replace(need, layout=layout)
        for dcp in divisors(attention_ranks(launch)) if "dcp" in self.free else [need.cache.dcp]:
            launch = with_options(launch, dcp=dcp) if dcp != launch.cache.dcp else launch
            cache = _least_cache_bytes(launch)
            if least_weights + cache > room or any(self.base.engine.limits.refusals(launch)):
                continue
            batches = list(self._batches(launch))
            budget = max(map(self.base.engine.budget_bytes, batches))
            if least_weights + cache > layout.pp * budget:
                continue
            if (split := self._split(layout)) is None:
                return None
            if split[1] + cache > layout.pp * budget:
                continue
            account = self._account(launch, split[0])
            layers, held = max(zip(account.layers, account.held, strict=True), key=lambda each: each[1].total)
            if held.total + _least_cache_bytes(launch, layers) > budget:
                continue
            for batched in batches:
                if start_finding(batched, fitted(batched, account)) is None:
                    return batched
        return None

    def _batches(self, launch: Launch) -> Iterator[Launch]:
        """Yield the usual batch, then no more sequences than are needed, then also fewer tokens in a step."""
        yield launch
        usual = self.base.engine.limits.batch(launch)
        sequences = max(SMALLER_BATCHES[-1], ceil_div(launch.cache.requests, launch.layout.caches))
        if "max_num_seqs" in self.free and sequences < usual.sequences:
            yield (launch := with_options(launch, max_num_seqs=sequences))
        fewest = max(SMALL_STEP_TOKENS, launch.cache.max_num_seqs or sequences)
        if "max_num_batched_tokens" in self.free and fewest < usual.tokens:
            yield with_options(launch, max_num_batched_tokens=fewest)

    def _experts_split(self, layout: Layout) -> tuple[int, int, int]:
        pooled = self.base.engine.dp_shares_experts and self.base.model.experts
        return layout.tp, layout.ep, layout.dp if pooled else 1

    def _split(self, layout: Layout) -> tuple[Placements, int] | None:
        """Return the placements if they load, and the bytes that a rank would hold without a pipeline."""
        key = Layout(*self._experts_split(layout), attention_dp=layout.attention_dp)
        if key not in self._splits:
            launch = replace(self.base.launch, layout=key)
            placements = self.base.source.place(launch)
            loads = all(finding.status.loads for finding in placements.findings)
            # Attention DP leaves the experts as they are.
            if any(each.weight.experts and not each.status.loads for each in placements.weights.values()):
                self._failed_experts.add(self._experts_split(layout))
            account = Account.of(launch, placements) if loads else None
            self._splits[key] = (placements, account.held[0].total) if account else None
        return self._splits[key]

    def _account(self, launch: Launch, placements: Placements) -> Account:
        server = replace(launch.layout, replicas=1)
        if server not in self._accounts:
            self._accounts[server] = Account(launch, placements)
        return self._accounts[server]


def _least_cache_bytes(launch: Launch, stage: range | None = None) -> float:
    """The layers that keep every token take this much of a rank, in one stage or summed over all."""
    model, cache = launch.model, launch.cache
    full = [each for each in model.caches if each.window == FULL]
    kind = kinds_of(launch, full, stage or range(model.layer_count), lambda _: 0).get(FULL)
    length = cache.max_model_len or min(CONTEXT_STEP, model.context.tokens or CONTEXT_STEP)
    return kind.layers * kind.size * length * ceil_div(cache.requests, launch.layout.caches) if kind else 0
