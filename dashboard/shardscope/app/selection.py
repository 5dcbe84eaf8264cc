"""What is on screen, as far as a component needs to know."""

import param

from shardscope.engines.placement import Placement
from shardscope.figures.place import Place
from shardscope.figures.sight import chosen_weight
from shardscope.planning.plan import Plan
from shardscope.planning.traffic import DEFAULT_TOKENS


class Selection(param.Parameterized):
    """Components watch a selection: a plan and one of its weights. The page and notebooks both supply one."""

    plan: Plan = param.ClassSelector(class_=Plan)  # type: ignore[assignment]
    weight: str = param.String(doc="It is a key of plan.weights, or empty for the worst.")  # type: ignore[assignment]
    place: Place = param.Parameter(Place(), doc="The picture is zoomed to here.")  # type: ignore[assignment]
    runs = param.DataFrame(doc="These are the visitor's own serving results, or None.")
    timings = param.DataFrame(doc="These are the visitor's own kernel timings, or None.")
    tokens: int = param.Integer(DEFAULT_TOKENS, doc="A step has this many, over all GPUs.")  # type: ignore[assignment]
    dark: bool = param.Boolean(doc="Figures are drawn on a dark page.")  # type: ignore[assignment]

    @property
    def weight_plan(self) -> Placement | None:
        """It is none only for a model of which nothing could be drawn."""
        return self.plan.weights.get(self.weight) or chosen_weight(self.plan, None)
