"""A design review: the plans under discussion, what was measured, and what people wrote about them."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import groupby

import pandas as pd

from shardscope.advice.ranking import Tier
from shardscope.advice.search import MAX_SEARCH_GPUS
from shardscope.core.errors import ShardscopeError
from shardscope.core.gpu import Gpu
from shardscope.core.numbers import listed
from shardscope.figures.sight import chosen_weight
from shardscope.launches.fixes import layouts_for
from shardscope.launches.pasted import PastedLaunch
from shardscope.model.weights import Model
from shardscope.planning.plan import Plan
from shardscope.planning.results import Layouts
from shardscope.planning.traffic import DEFAULT_TOKENS
from shardscope.review.comparison import Row, rows

LETTERS = "ABCD"
MAX_CANDIDATES = len(LETTERS)
MAX_TITLE, MAX_NOTE = 200, 20_000

Upload = Model | Gpu | PastedLaunch
"""A visitor brought it, and a link cannot carry it."""

# Control codes but tab and line feed, and halves of surrogate pairs, which UTF-8 cannot carry.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    return _UNPRINTABLE.sub("\ufffd", text.replace("\r\n", "\n"))


@dataclass(frozen=True, slots=True)
class Candidate:
    plan: Plan
    weight: str = ""
    """This key of `plan.weights` is drawn. If it is empty, the worst weight is."""
    note: str = ""
    chosen: bool = False
    """The author recommends it, whatever the ranking says. Its note says why."""

    def is_plan(self, other: Plan) -> bool:
        """Say whether `other` is the same launch of the same config, however each was loaded."""
        mine, theirs = self.plan.model, other.model
        is_same_launch = (self.plan.command, self.plan.status) == (other.command, other.status)
        return (
            self.plan.options == other.options
            and is_same_launch
            and (mine is theirs or (mine.name, mine.documents) == (theirs.name, theirs.documents))
        )


@dataclass(frozen=True, eq=False)
class Review:
    view: Candidate
    """This was on screen."""
    gpus: int
    """The reviewers have this many GPUs."""
    candidates: tuple[Candidate, ...] = ()
    title: str = ""
    notes: str = ""
    runs: pd.DataFrame | None = None
    timings: pd.DataFrame | None = None
    uploads: tuple[Upload, ...] = ()
    """The file keeps these even though no plan here uses them."""
    tokens: int = DEFAULT_TOKENS
    """The layouts are priced at this many."""

    @cached_property
    def compared(self) -> tuple[Candidate, ...]:
        """These are the candidates or, while there are none, the view and its best alternatives."""
        return self.candidates or with_alternatives(self.view, self.gpus, self.tokens)

    @property
    def plans(self) -> list[Plan]:
        return [each.plan for each in self.compared]

    @property
    def rows(self) -> list[Row]:
        return rows(self.plans, self.runs, self.tokens, self.timings)

    def choosing(self, letter: str | None, why: str | None) -> "Review":
        """Return the review in which the author recommends this candidate."""
        if letter is None and why is None:
            return self
        letters = list(LETTERS[: len(self.compared)])
        if str(letter).upper() not in letters:
            raise ShardscopeError(f"choose must be {listed(letters, 'or')}, not {letter!r}.")
        pins = [replace(each, chosen=False) for each in self.compared]
        index = letters.index(str(letter).upper())
        note = "\n\n".join(dict.fromkeys(filter(None, [why, pins[index].note])))
        if len(note) > MAX_NOTE:
            raise ShardscopeError(f"why must be at most {MAX_NOTE:,} characters, with the candidate's note.")
        pins[index] = replace(pins[index], chosen=True, note=note)
        return replace(self, candidates=tuple(pins))

    @property
    def heading(self) -> str:
        names = dict.fromkeys(each.plan.model.name for each in self.candidates or (self.view,))
        return self.title.strip() or f"Design review: {listed(names)}"


def with_alternatives(
    first: Candidate, gpus: int, tokens: int = DEFAULT_TOKENS, kept: Collection[str] = ()
) -> tuple[Candidate, ...]:
    """Set `first` beside the best layouts for its need on `gpus` GPUs or, if it states none, beside its fixes."""
    chosen = [first]
    # The same weight in every picture shows what each alternative does about it.
    drawn = chosen_weight(first.plan, first.weight if first.weight in first.plan.weights else None)
    weight = drawn.weight.name if drawn else ""
    for plan in _alternatives(first.plan, max(gpus, first.plan.layout.gpus), tokens, kept):
        if not any(candidate.is_plan(plan) for candidate in chosen):
            chosen.append(Candidate(plan, weight if weight in plan.weights else ""))
        if len(chosen) == MAX_CANDIDATES:
            break
    return tuple(chosen)


def _alternatives(plan: Plan, gpus: int, tokens: int, kept: Collection[str]) -> Iterator[Plan]:
    """The layouts for a need usually fill a review, so its fixes are worked out only if they do not."""
    fixes = cache(lambda: plan.fixes(gpus=gpus))
    if gpus <= MAX_SEARCH_GPUS and (plan.states_need or not fixes()):
        found = layouts_for(plan, gpus, tokens, kept)
        if found or found.closest:
            yield from shortlist(found, beside=plan)
    yield from (fix.plan for fix in fixes())


def shortlist(found: Layouts, beside: Plan | None = None) -> list[Plan]:
    """Choose the layouts worth a review: the best, the best of each other kind, and the best in another format."""
    if not found:
        # The limit is the closest layout itself, held to the whole need.
        limit = [found.limit] if found.limit and beside is None else []
        nearest = [fix for fix in found.closest if not (limit and fix.kind == "requests")]
        return [*limit, *(fix.plan for fix in (*found.other_formats[:1], *nearest))]
    others = [plan for plan in found if beside is None or plan.options != beside.options]
    # A plan with one drawback shows what accepting that would gain.
    kinds = (next(tier) for _, tier in groupby(others, Tier.of))
    leaders = [plan for plan in kinds if sum(Tier.of(plan)) <= sum(Tier.of(found[0])) + 1]
    formats = [fix.plan for fix in found.other_formats[:1]]
    room = MAX_CANDIDATES - len(formats) - (beside is not None)
    return [*sorted(list(dict.fromkeys([*leaders, *others]))[:room], key=others.index), *formats]
