"""What the cards of the "Fix and launch" tab write alike."""

from shardscope.core.html import Html
from shardscope.figures.markup import element, status_label
from shardscope.figures.theme import MEANINGS
from shardscope.planning.plan import Plan


def status(plan: Plan) -> Html:
    return element("span", status_label(*plan.outcome), class_="tight", title=MEANINGS[plan.status])


def tokens(plan: Plan) -> str:
    """Write the cache's tokens rounded, since they are an estimate."""
    count = plan.memory.cache_tokens if plan.memory else None
    if count is None:
        return "unknown"
    return f"{count / 1e6:.1f} M" if count >= 1e6 else f"{count / 1e3:.0f} k" if count else "none"
