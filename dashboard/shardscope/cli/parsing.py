"""Click's commands and options, with the help set out under headings."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import click

from shardscope.engines import options

Decorator = Callable[[Callable[..., None]], Callable[..., None]]


class _Integer(click.ParamType):
    """It takes 8.0 too, as a program that divides would write it."""

    name = "integer"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return click.INT(re.sub(r"\.0+$", "", str(value)), param, ctx)


class OptionWithHeading(click.Option):
    def __init__(self, *names: Any, heading: str = "Options", **settings: Any) -> None:
        super().__init__(*names, **settings)
        self.heading = heading


class CommandWithHeadings(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Options": []}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (row := parameter.get_help_record(ctx)):
                sections.setdefault(getattr(parameter, "heading", "Options"), []).append(row)
        for heading, rows in sections.items():
            with formatter.section(heading):
                formatter.write_dl(rows)

    def get_short_help_str(self, limit: int = 0) -> str:
        return self.help or ""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            ctx.exit(130)  # Click's own 1 would pass for a verdict.


command = partial(click.command, cls=CommandWithHeadings)
option = partial(click.option, cls=OptionWithHeading)
integer = partial(option, type=_Integer())
flag = partial(option, is_flag=True)


def from_table(row: options.Option) -> Decorator:
    """Make the command-line flag of one of `plan`'s options."""
    settings: dict[type, dict[str, Any]] = {
        int: {"type": _Integer()},
        bool: {"is_flag": True},
        dict: {"metavar": "JSON", "callback": lambda _, __, text: None if text is None else row.parse(text)},
    }
    return option(
        f"--{row.name.replace('_', '-')}",
        default=row.default,
        help=row.help,
        show_default=row.unset or True,
        heading=row.group,
        **settings.get(row.type, {"type": row.type}),
    )


def together(*options: Decorator) -> Decorator:
    def decorate(function: Callable[..., None]) -> Callable[..., None]:
        for each in reversed(options):
            function = each(function)
        return function

    return decorate


def was_typed(name: str) -> bool:
    return click.get_current_context().get_parameter_source(name) is click.core.ParameterSource.COMMANDLINE
