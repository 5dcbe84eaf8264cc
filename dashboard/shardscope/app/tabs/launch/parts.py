"""What the cards of the "Fix and launch" tab write alike."""

from shardscope.app.ui.kit import status_label
from shardscope.core.html import Html, html
from shardscope.figures.theme import MEANINGS
from shardscope.planning.plan import Plan


def status(plan: Plan) -> Html:
    template = '<span class="tight" title="{{ meaning }}">{{ label }}</span>'
    return html(template, meaning=MEANINGS[plan.status], label=status_label(*plan.outcome))


def tokens(plan: Plan) -> str:
    """Write the cache's tokens rounded, since they are an estimate."""
    count = plan.memory.cache_tokens if plan.memory else None
    if count is None:
        return "unknown"
    return f"{count / 1e6:.1f} M" if count >= 1e6 else f"{count / 1e3:.0f} k" if count else "none"
