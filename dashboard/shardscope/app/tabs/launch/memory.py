"""The memory of each rank, and the KV cache that the rest would hold."""

from shardscope.app.state import State
from shardscope.app.tabs.launch import pane
from shardscope.app.ui.component import Component
from shardscope.app.ui.kit import column, heading, hint
from shardscope.app.ui.picture import Picture
from shardscope.core.html import html
from shardscope.figures.memory import memory_scene
from shardscope.planning.plan import Plan
from shardscope.planning.verdict import capacity


class MemoryView(Component):
    def __init__(self, state: State) -> None:
        super().__init__()
        self._state = state
        self._picture = Picture("memory", (540, 0), on_room=self.draw)
        self._cache = pane()
        about = "Weights are computed, and the rest is estimated. A rank is one GPU."
        self.layout = column(pane(html=heading("Memory of each rank", about)), self._picture, self._cache)

    def draw(self) -> None:
        state = self._state
        self._picture.draw(memory_scene(state.plan, width=self._picture.room[0], dark=state.dark))
        self._cache.html = _cache(self._state.plan)


def _cache(plan: Plan) -> str:
    memory = plan.memory
    if memory is None or not memory.fits or memory.cache_tokens is None:
        return ""
    if not memory.cache_tokens:
        return html("<p><b>No room</b> is left for the KV cache (estimated).</p>")
    holds = "The KV cache holds" if plan.status.loads else "If it loaded, the KV cache would hold"
    held = html(
        "<p>{{ holds }} <b>{{ requests }}</b> (estimated).</p>", holds=holds, requests=capacity(memory)
    )
    shared = f"Over {memory.caches} separate caches" if memory.caches > 1 else "Over all GPUs"
    cut = f" The full context of {plan.full_context:,} does not fit." if plan.shortened else ""
    return held + hint(f"{shared}, with {plan.cache_type} keys and values.{cut}")
