"""A review as the text of a review file. docs/reference.md defines the format."""

import json
import re
from typing import Any

from shardscope.core.files import check_nesting, check_size
from shardscope.launches.pasted import PastedLaunch, launch_of
from shardscope.measurements.schema import to_records
from shardscope.model.weights import Model
from shardscope.planning.plan import Plan
from shardscope.review.answers import answer_records
from shardscope.review.launches import launch_record
from shardscope.review.review import Candidate, Review

FORMAT = "shardscope-review"
VERSION = 3
"""Raise it with any new field, here or in the measurements schema: readers refuse fields they do not know."""
MAX_REVIEW_BYTES = 128 * 2**20

_STRING_OR_CONSTANT = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|Infinity|NaN')
# Configs do hold Infinity, which JSON lacks. A number too large for a float reads back as the same value.
_AS_JSON = {"Infinity": "1e999", "NaN": "null"}


def review_text(review: Review) -> str:
    """The same review always gives the same text, so that a file under version control diffs cleanly."""
    models: list[dict[str, Any]] = []
    profiles: list[dict[str, Any]] = []
    launches: list[dict[str, Any]] = []

    def stored(candidate: Candidate) -> dict[str, Any]:
        plan = candidate.plan
        return {
            "model": _place(models, _model_entry(plan.model)),
            "gpu": _place(profiles, plan.gpu.to_dict()),
            "options": {name: value for name, value in plan.chosen.items() if name != "gpu"},
            "weight": candidate.weight,
            **({"asked": True} if plan.by_engine else {}),
            **({"launch": _place(launches, launch_record(launch))} if (launch := launch_of(plan)) else {}),
        }

    document = {
        "format": FORMAT,
        "version": VERSION,
        "title": review.title,
        "notes": review.notes,
        "candidates": [
            stored(each)
            | {"note": each.note, "result": result_of(each.plan)}
            | ({"chosen": True} if each.chosen else {})
            for each in review.candidates
        ],
        "view": {**stored(review.view), "gpu_count": review.gpus, "tokens": review.tokens},
        "models": models,
        "gpus": profiles,
        "launches": launches,
    }
    for item in review.uploads:
        if isinstance(item, PastedLaunch):
            _place(launches, launch_record(item))
        else:
            _place(*((models, _model_entry(item)) if isinstance(item, Model) else (profiles, item.to_dict())))
    check_nesting(document, "The review")
    head = json.dumps(document, indent=2, ensure_ascii=False)
    head = _STRING_OR_CONSTANT.sub(_as_json, head)
    # browser_storage.js joins one text's measurements to the start of another, so they must come last.
    tables = f'"runs": {_rows(to_records(review.runs))},\n  "timings": {_rows(to_records(review.timings))}'
    if answers := answer_records(each.plan for each in (*review.candidates, review.view)):
        tables = f'"answers": {_rows(answers)},\n  {tables}'
    content = f"{head[:-2]},\n  {tables}\n}}\n".encode(errors="backslashreplace")
    # Never write what could not be opened again.
    check_size(len(content), MAX_REVIEW_BYTES, "The review")
    return content.decode()


def result_of(plan: Plan) -> dict[str, Any]:
    """This is stored so that a reader can tell when newer rules no longer give what the reviewers saw."""
    return {"status": plan.status.value, "fits": plan.fits, "weight_bytes": plan.weight_bytes}


def _as_json(found: re.Match[str]) -> str:
    return _AS_JSON.get(found[0], found[0])


def _model_entry(model: Model) -> dict[str, Any]:
    real = model.unchanged
    entry = {"name": real.name, "origin": real.origin, "source": real.source, "files": dict(real.documents)}
    return {**entry, "what_if": dict(model.what_if)} if model.base else entry


def _place(table: list[dict[str, Any]], entry: dict[str, Any]) -> int:
    if entry not in table:
        table.append(entry)
    return table.index(entry)


def _rows(records: list[dict[str, Any]]) -> str:
    lines = ",\n".join(f"    {json.dumps(record, ensure_ascii=False)}" for record in records)
    return f"[\n{lines}\n  ]" if records else "[]"
