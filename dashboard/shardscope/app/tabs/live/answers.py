"""A small trained model answers a prompt under each way of sharding its MLPs, side by side."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from shardscope.app.access import USE_HUB_TOKEN, Access
from shardscope.app.selection import Selection
from shardscope.app.tabs.live import CSS, pane
from shardscope.app.tabs.live.parts import lead
from shardscope.app.tabs.live.section import RunningSection
from shardscope.app.ui.form import Fields, Form
from shardscope.app.ui.kit import column, row, templates
from shardscope.checkpoints.hub import HubModel, parse_hub_id
from shardscope.core.errors import ShardscopeError
from shardscope.core.findings import Status
from shardscope.core.formats import Format
from shardscope.engines.options import OPTIONS
from shardscope.kernels.evaluation.study import (
    ANSWER_TOKENS,
    EXAMPLE_MODEL,
    EXAMPLE_PROMPT,
    ORIGINAL,
    USUAL_TP_SIZES,
    WHOLE,
    Answer,
    Study,
    study_of,
)
from shardscope.kernels.proof.strategies import misread
from shardscope.kernels.quantize.spec import FORMATS
from shardscope.kernels.records import Progress
from shardscope.model.loading import config_paths, load_model
from shardscope.model.weights import Model
from shardscope.planning.planner import plan
from shardscope.sharding.geometry import Split

_HTML = templates(__file__)
_FORMATS = {kind: Format.of(kind).label for kind in FORMATS}
_LONGEST_FIELD = 20_000
_EXAMPLE_MEGABYTES = 272
_MOST_BLOCK_LINES = 64
_BROKEN_KL_RATIO = 5
"""An answer is shown in red once its KL is this many times that of the same weights uncut."""


class _Settings(NamedTuple):
    prompt: str = EXAMPLE_PROMPT
    format: str = "fp8_block"
    tp: str = "8"
    model: str = EXAMPLE_MODEL


@dataclass
class _Run:
    """The worker fills this in as it goes, and the page draws whatever is there."""

    study: Study | None = None
    answers: dict[str, Answer] = field(default_factory=dict)
    device: str = ""


class _Card(NamedTuple):
    title: str
    description: str
    strip: list[tuple[str, float, float]]
    answer: Answer | None
    tone: Status = Status.UNKNOWN
    planned: bool = False


class AnswersSection(RunningSection):
    """It takes only the engine and the GPU from `selection`, and imports no torch until it is run."""

    server_limit_s = 600

    def __init__(self, selection: Selection, access: Access) -> None:
        super().__init__(selection, access, "Ask the model")
        self._settings, self._so_far = _Settings(), _Run()
        self._cards = pane()
        fields = _HTML.form(self._settings, _FORMATS, USUAL_TP_SIZES)
        form = Form(self._submitted, css=CSS, html=fields, margin=(8, 8, 0, 0))
        self.layout = column(row(form, self._cancel_button, gap=0), self._status, self._cards)
        selection.param.watch(lambda _: self.follow(), "plan")
        self.follow()

    async def _submitted(self, action: str, fields: Fields) -> None:
        settings = _Settings(*(fields.get(name, "")[:_LONGEST_FIELD].strip() for name in _Settings._fields))
        if settings != self._settings:
            self._settings = settings
            self.start_over()
        if action == "ask":
            await self.run()

    def _subject(self) -> dict[str, Any]:
        shown = self._selection.plan
        return {"gpu": shown.gpu, "engine": str(shown.release)} if shown else {"gpu": "h100"}

    def _planner(self) -> Callable[[Model], Study]:
        format, tp = self._settings.format, OPTIONS["tp"].parse(self._settings.tp)
        options = self._subject() | {"tp": tp}
        return lambda model: study_of(plan(load_model(model, quantize=format), **options))

    def _work(self) -> Callable[[Progress], _Run]:
        self._so_far = _Run()
        return partial(
            _answer, self._so_far, self._access, self._settings.model, self._planner(), self._settings.prompt
        )

    def _draw(self) -> None:
        if self._run is None and self._result is None:
            self._so_far = _Run()  # A run that failed or was cancelled leaves no half answers.
        self._cards.html = ""
        is_example = self._settings.model == EXAMPLE_MODEL
        if is_example and self._so_far.study is None:
            self._so_far.study = self._planner()(self._access.load_model(EXAMPLE_MODEL))
        self._meanwhile()
        size = f" ({_EXAMPLE_MEGABYTES} MB)" if is_example else ", unless it is a folder"
        text = (
            f"Measured here, on {self._result.device}. Answers stop after {ANSWER_TOKENS} tokens. "
            "KL is how far the odds of each next word are from the original's: 0 is the same."
            if self._result
            else "A small trained model stands in for yours, and answers with the weights that each way of "
            f"splitting leaves on the GPUs. The first run downloads it{size}."
        )
        self._status.html = lead(text, role="status")

    def _meanwhile(self) -> None:
        if study := self._so_far.study:
            cards = _cards(study, self._so_far.answers)
            width = study.layers[0][0].layer[-1].weight.columns
            self._cards.html = _HTML.answers(cards, study.engine_note, study.plan.release.label, width)


def _answer(
    run: _Run, access: Access, name: str, planner: Callable[[Model], Study], prompt: str, progress: Progress
) -> _Run:
    progress(0, "Reading the config")
    model = access.load_model(name)
    run.study, source = planner(model), _source(access, name, model)
    progress(0, "Loading torch")
    from shardscope.kernels.evaluation.evaluate import run_study

    show = partial(setattr, run, "answers")
    run.answers, run.device = run_study(
        run.study, source, prompt, progress, show=show, use_token=access.use_token
    )
    return run


def _source(access: Access, name: str, model: Model) -> Path | HubModel | None:
    """A checkpoint's files steer Transformers and fill the disk, so a stranger may not choose one from the Hub."""
    if model.origin == "own":
        folder = config_paths(access.resolve(name))[0].parent
        for path in folder.rglob("*"):
            access.resolve(path)  # A link inside the folder may lead out of it.
        return folder
    if model.name != EXAMPLE_MODEL and not access.use_token:
        raise ShardscopeError(
            f"This server downloads no model but {EXAMPLE_MODEL}. Start it with {USE_HUB_TOKEN}=1 to allow any, "
            "or call shardscope.evaluate in Python."
        )
    return parse_hub_id(model.name)


def _cards(study: Study, answers: dict[str, Answer]) -> list[_Card]:
    down, whole = study.layers[0][0].layer[-1], answers.get(WHOLE)
    format, columns = down.weight.format, down.weight.columns
    uncut = [("values", 0.0, 1.0)]
    blocks = _block_lines(0, columns, format.group, columns)
    cards = [
        _Card("Original", "The 16-bit weights, on one GPU.", uncut, answers.get(ORIGINAL)),
        _Card("Quantized, not cut", f"{format.label}, on one GPU.", uncut + blocks, whole),
    ]
    for name, strategy in study.strategies.items():
        answer, tone = answers.get(name), Status.UNKNOWN
        if answer and whole and answer.kl is not None and whole.kl is not None:
            close = answer.kl < _BROKEN_KL_RATIO * whole.kl
            tone = Status.ALIGNED if answer == whole else Status.PADDED if close else Status.REFUSED
        strip = _strip(strategy.layer[-1], own_grid=name == "requantized")
        cards.append(_Card(strategy.title, strategy.description, strip, answer, tone, strategy.planned))
    return cards


def _strip(split: Split, own_grid: bool) -> list[tuple[str, float, float]]:
    """Lay the ranks' columns side by side, as (kind, start, width) in shares of the whole."""
    room, side = split.columns.allocated, (split.block or (1, 1))[1]
    total, wrong = room * split.tp_size, [] if own_grid else misread(split)
    pieces: list[tuple[str, float, float]] = []
    for rank in range(split.tp_size):
        span, left = split.columns.span(rank), rank * room
        pieces += [("padding", left / total, room / total), ("values", left / total, span.size / total)]
        held = (each for each in wrong if span.start <= each.start < span.stop)
        pieces += [("wrong", (left + each.start - span.start) / total, len(each) / total) for each in held]
        first = left if own_grid or not side else left + -span.start % side
        pieces += _block_lines(first, left + span.size, side, total)
    return pieces + [("edge", rank / split.tp_size, 0) for rank in range(1, split.tp_size)]


def _block_lines(start: int, stop: int, side: int, total: int) -> list[tuple[str, float, float]]:
    fine = side * _MOST_BLOCK_LINES < total
    return [] if fine else [("block", edge / total, 0) for edge in range(start, stop, side)]
