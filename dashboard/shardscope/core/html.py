"""HTML from Jinja2 templates. Text is escaped wherever it meets `Html`: in a template, by `+` or by `join`."""

from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined
from markupsafe import Markup

Html = Markup

_ENVIRONMENT = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
_compiled = cache(_ENVIRONMENT.from_string)


def html(template: str, /, **values: Any) -> Html:
    """Render `template`, which must be a constant: whatever varies goes in `values`."""
    return Html(_compiled(template).render(values))


def macros(module_file: str, /, **names: Any) -> Any:
    """Return the macros of `x.html` beside the module `x.py`, as functions that give `Html`. They can use `names`."""
    return _compiled(Path(module_file).with_suffix(".html").read_text(encoding="utf-8")).make_module(names)


def stylesheet(module_file: str, name: str) -> str:
    return Path(module_file).with_name(name).read_text(encoding="utf-8")
