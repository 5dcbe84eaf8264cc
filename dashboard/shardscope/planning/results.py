"""What lets plans and fixes show themselves in a notebook. pandas is imported only when a table is asked for."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, SupportsIndex

if TYPE_CHECKING:
    import pandas as pd

    from shardscope.advice.fixes import Fix
    from shardscope.planning.plan import Plan

BEST = 5
"""This many layouts are shown unless all are asked for."""


class TabularPlan:
    """This is the part of a Plan that is meant for notebooks."""

    def to_frame(self: Any) -> "pd.DataFrame":
        """Return a row for each weight. Its sizes are those of one rank, for all the layers that have it.

        >>> plan = ss.plan("MiniMaxAI/MiniMax-M2.5", gpu="h100", tp=8)
        >>> plan.to_frame().loc["experts.down_proj", ["status", "rank_columns", "cut_blocks"]].to_dict()
        {'status': 'refined', 'rank_columns': 192, 'cut_blocks': 4}
        """
        from shardscope.analysis.tables import weights_frame

        return weights_frame(self)

    def _repr_html_(self: Any) -> str:
        from shardscope.analysis.display import plan_html

        return plan_html(self)


class Plans(tuple["Plan", ...]):
    """This tuple of plans is also a table. `settings` holds, for each plan, the keywords that were varied."""

    settings: tuple[Mapping[str, Any], ...]
    tokens: int | None

    def __new__(
        cls,
        plans: Iterable["Plan"] = (),
        settings: Iterable[Mapping[str, Any]] = (),
        tokens: int | None = None,
    ) -> "Plans":
        self = super().__new__(cls, plans)
        self.settings, self.tokens = tuple(settings) or ({},) * len(self), tokens
        return self

    def __getitem__(self, index: SupportsIndex | slice) -> Any:
        found: Any = super().__getitem__(index)
        return Plans(found, self.settings[index], self.tokens) if isinstance(index, slice) else found

    def to_frame(self, *, tokens: int | None = None) -> "pd.DataFrame":
        """Return a row for each plan, in order, with its price at `tokens` in a step.

        >>> table = ss.layouts("Qwen/Qwen3-32B-FP8", gpu="h100", gpus=4).to_frame()
        >>> bool(table.starts.all()), bool(table.cost_us[0] > 0)
        (True, True)
        """
        from shardscope.analysis.tables import plans_frame

        return plans_frame(self, self.settings, self.tokens if tokens is None else tokens)

    def _repr_html_(self) -> str:
        from shardscope.analysis.display import table_html

        return table_html(self.to_frame(), "There are no plans.")


class Fixes(tuple["Fix", ...]):
    """This tuple of fixes is also a table."""

    def __getitem__(self, index: SupportsIndex | slice) -> Any:
        found: Any = super().__getitem__(index)
        return Fixes(found) if isinstance(index, slice) else found

    def to_frame(self, *, tokens: int | None = None) -> "pd.DataFrame":
        """Return a row for each fix, in order, with its price at `tokens` in a step.

        >>> plan = ss.plan("MiniMaxAI/MiniMax-M2.5", gpu="h100", tp=8, engine="vllm==0.16.0")
        >>> int(plan.fixes().to_frame().set_index("kind").ep["ep"])
        8
        """
        from shardscope.analysis.tables import fixes_frame

        return fixes_frame(self, tokens)

    def _repr_html_(self) -> str:
        from shardscope.analysis.display import table_html

        return table_html(
            self.to_frame(), "No fix is needed, or none was found: the plan's verdict says which."
        )


class Layouts(Plans):
    """These are the ranked plans that meet a need, and apart from them what else is worth knowing."""

    gpus = 0
    closest = Fixes()
    """If no plan meets the need, these give the most users, the longest context and the fewest GPUs that would do."""
    limit: "Plan | None" = None
    """If no plan meets the need, this one comes nearest, and its verdict says why it fails."""
    other_formats = Fixes()
    """These are the best plan of each preset that holds the same model in another format, and meets the need."""

    @property
    def is_unknown(self) -> bool:
        return self.limit is not None and self.limit.starts is None

    @property
    def remarks(self) -> list[str]:
        return [
            *([f"At {self.limit.label}: {self.limit.verdict}"] if self.limit else []),
            *(f"Closest: {fix.label}." for fix in self.closest),
            *(f"In another format: {fix.label}." for fix in self.other_formats),
        ]

    def _repr_html_(self) -> str:
        from shardscope.analysis.display import table_html

        return table_html(self.to_frame(), "No layout is known to meet the need.", self.remarks)
