"""Ways to bring one's own model and GPU: upload, paste, or a Hub id."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

import panel as pn
import panel_material_ui as pmui

from shardscope.app.state import State
from shardscope.core.files import parse_json_object
from shardscope.core.gpu import MAX_PROFILE_BYTES, gpu_from_fields
from shardscope.model.loading import MAX_CONFIG_BYTES, model_from_files
from shardscope.model.weights import Model

MAX_PASTED_CHARACTERS = 4 * 2**20
"""Well under the 20 MB at which Bokeh drops the connection. Larger files can be uploaded."""

_BUTTON: dict[str, Any] = {"variant": "outlined", "height": 30, "sizing_mode": "stretch_width"}


async def open_model(state: State, load: Callable[[], Model], waiting_for: str) -> None:
    """Load off the event loop, so that a slow Hub or a huge file stalls nobody."""
    state.param.update(busy=waiting_for, message="")
    try:
        with state.reporting():
            state.change(await asyncio.to_thread(load))
    finally:
        state.busy = ""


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


def model_inputs(state: State) -> pn.Column:
    text = pmui.TextAreaInput(
        label="Or a Hub id, or paste config.json",
        max_length=MAX_PASTED_CHARACTERS,
        rows=1,
        size="small",
        margin=(9, 0, 0, 0),
        sizing_mode="stretch_width",
        sx={"& textarea": {"whiteSpace": "pre", "overflow": "hidden"}},
    )
    load = pmui.Button(label="Load", margin=(0, 3, 0, 0), **_BUTTON)
    upload = _upload("Upload", 4 * MAX_CONFIG_BYTES, multiple=True, margin=(0, 0, 0, 3))

    async def typed(_: Any) -> None:
        await open_text(state, text.value_input or "")

    async def uploaded(_: Any) -> None:
        if upload.value:
            files = dict(zip(_listed(upload.filename), _listed(upload.value), strict=True))
            upload.clear()
            await open_model(state, partial(model_from_files, files), "Reading the config…")

    load.on_click(typed)
    upload.param.watch(uploaded, "value")
    buttons = pn.Row(load, upload, margin=(5, 0, 0, 0), sizing_mode="stretch_width")
    return pn.Column(text, buttons, margin=0, sizing_mode="stretch_width")


def gpu_input(state: State) -> pmui.FileInput:
    upload = _upload("Upload a GPU profile", 4 * MAX_PROFILE_BYTES, margin=(9, 0, 0, 0))

    def uploaded(_: Any) -> None:
        if upload.value:
            name, content = upload.filename, upload.value
            upload.clear()
            with state.reporting():
                state.change(gpu=gpu_from_fields(parse_json_object(content, name, MAX_PROFILE_BYTES), name))

    upload.param.watch(uploaded, "value")
    return upload


def _upload(label: str, limit_bytes: int, **params: Any) -> pmui.FileInput:
    # The stock label, "Uploaded", would also greet a file that is then refused.
    return pmui.FileInput(
        label=label, uploaded_label=label, max_total_file_size=limit_bytes, **_BUTTON, **params
    )


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
