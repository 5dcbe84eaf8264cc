"""Ways to bring one's own model and GPU: upload, paste, or a Hub id."""

from collections.abc import Callable
from functools import partial

import panel as pn

from shardscope.app.state import State
from shardscope.app.ui.form import Fields, Form, whole
from shardscope.app.ui.kit import column
from shardscope.app.ui.transfer import Files, Upload
from shardscope.core.files import parse_json_object
from shardscope.core.gpu import MAX_PROFILE_BYTES, gpu_from_fields
from shardscope.core.html import Html
from shardscope.model.loading import MAX_CONFIG_BYTES, model_from_files
from shardscope.model.weights import Model

_TEXT = Html(
    '<label class="field"><span>Or a Hub id, or paste config.json</span>'
    '<textarea name="text" data-whole rows="1" placeholder=" " spellcheck="false"></textarea></label>'
    '<button type="button" class="button" data-action="load" '
    'style="width: calc(50% - 3px); height: 30px; margin-top: 5px">Load</button>'
)
_BESIDE_LOAD = {"position": "absolute", "right": "0", "bottom": "0", "width": "calc(50% - 3px)"}


async def open_model(state: State, load: Callable[[], Model], waiting_for: str) -> None:
    with state.reporting():
        state.change(await state.wait_for(waiting_for, partial(_digested, load), replaces="model"))


def _digested(load: Callable[[], Model]) -> Model:
    """A large config's digest is slow to work out, so the worker does that too."""
    model = load()
    _ = model.digest
    return model


async def open_text(state: State, text: str) -> None:
    """`text` is a config's content, or else what `Access.load_model` takes."""
    text = text.strip()
    if not text:
        state.message = "Paste the text of a config.json, or type a Hub id such as Qwen/Qwen3-32B-FP8."
    elif any(sign in text for sign in "{<\n"):
        await open_model(state, partial(model_from_files, {"The pasted text": text}), "Reading the config…")
    else:
        await open_model(
            state, partial(state.access.load_model, text), f"Fetching the config of {text[:200]}…"
        )


async def open_files(state: State, files: Files) -> None:
    if len(dict(files)) < len(files):
        state.complain("Two of the files have the same name. Give one model at a time.")
    else:
        await open_model(state, partial(model_from_files, dict(files)), "Reading the config…")


def model_inputs(state: State) -> pn.Column:
    async def typed(_action: str, fields: Fields) -> None:
        with state.reporting():
            await open_text(state, whole(fields["text"]))
        if not state.message:
            form.clear()

    form = Form(typed, html=_TEXT)
    upload = Upload(
        "Upload",
        partial(open_files, state),
        state.complain,
        limit_bytes=4 * MAX_CONFIG_BYTES,
        multiple=True,
        height=30,
        sizing_mode=None,
        styles=_BESIDE_LOAD,
    )
    return column(form, upload, margin=(9, 0, 0, 0), styles={"position": "relative"})


def gpu_input(state: State) -> Upload:
    async def uploaded(files: Files) -> None:
        [(name, content)] = files
        with state.reporting():
            state.change(gpu=gpu_from_fields(parse_json_object(content, name, MAX_PROFILE_BYTES), name))

    size = {"limit_bytes": MAX_PROFILE_BYTES, "height": 30, "margin": (9, 0, 0, 0)}
    return Upload("Upload a GPU profile", uploaded, state.complain, multiple=False, **size)
