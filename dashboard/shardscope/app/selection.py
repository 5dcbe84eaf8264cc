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
    weight: str = param.String(doc="A key of plan.weights; empty for the worst one.")  # type: ignore[assignment]
    place: Place = param.Parameter(Place(), doc="Where the picture is zoomed to.")  # type: ignore[assignment]
    runs = param.DataFrame(doc="The visitor's own serving results, in the measurements schema; or None.")
    timings = param.DataFrame(doc="Kernel timings measured here, in the measurements schema; or None.")
    tokens: int = param.Integer(DEFAULT_TOKENS, doc="In a step, over all GPUs.")  # type: ignore[assignment]
    dark: bool = param.Boolean(doc="Whether figures are drawn on a dark page.")  # type: ignore[assignment]

    @property
    def weight_plan(self) -> Placement | None:
        """It is none only for a model of which nothing could be drawn."""
        return self.plan.weights.get(self.weight) or chosen_weight(self.plan, None)
