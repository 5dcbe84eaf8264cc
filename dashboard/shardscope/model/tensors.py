"""What a checkpoint's tensor headers settled. It is kept among the model's documents, so reviews keep it too."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from shardscope.core.findings import Finding, Status
from shardscope.core.formats import Format
from shardscope.core.numbers import gib
from shardscope.model.fields import Fields, text_fields
from shardscope.model.quantization.scheme import Scheme

TENSORS = "tensors"
"""TENSORS is the document's name, beside those of the config files."""


def change_fields(
    config: dict[str, Any], change: Callable[[dict[str, Any]], dict[str, Any]]
) -> dict[str, Any]:
    """Return a copy with `change` made at the top and in the language model's section, since a field may be in both."""
    text = text_fields(Fields(config))
    return change(config) | ({text.path.rstrip("."): change(dict(text.values))} if text.path else {})


@dataclass(frozen=True, slots=True)
class Tensors:
    count: int = 0
    stored_bytes: int = 0
    tied: bool | None = None
    """`tied` is None where the headers do not tell."""
    unquantized: tuple[str, ...] = ()
    """`unquantized` lists modules that the config calls quantized, and that are stored in 16 bits."""
    quantized: tuple[str, ...] = ()
    """`quantized` lists the reverse case, where the engines too go by the headers."""
    unchecked: tuple[str, ...] = ()
    """`unchecked` lists weights whose tensors were not found under any name that we know."""
    damage: tuple[str, ...] = ()
    misshapen: tuple[str, ...] = ()
    misread: tuple[str, ...] = ()
    """`misread` tells of tensors that are absent, or in another format than the config says."""

    @classmethod
    def of(cls, documents: Mapping[str, Any]) -> "Tensors":
        fields = Fields(documents.get(TENSORS, {}), file=TENSORS)
        lists = ("unquantized", "quantized", "unchecked", "damage", "misshapen", "misread")
        return cls(
            fields.optional("count", most=2**63),
            fields.optional("stored_bytes", most=2**80),
            fields.flag("tied") if "tied" in fields else None,
            *(tuple(fields.texts(name)) for name in lists),
        )

    def settle_config(self, config: dict[str, Any]) -> dict[str, Any]:
        if self.tied is None:
            return config
        return change_fields(config, lambda fields: fields | {"tie_word_embeddings": self.tied})

    def settle_scheme(self, scheme: Scheme) -> Scheme:
        if not (self.unquantized or self.quantized):
            return scheme
        unquantized, quantized = frozenset(self.unquantized), frozenset(self.quantized)

        def assigned(name: str) -> Format | None:
            usual = scheme.format if name in quantized else None
            return (scheme.assigned and scheme.assigned(name)) or usual

        return replace(
            scheme, skipped=lambda name: name in unquantized or scheme.skipped(name), assigned=assigned
        )

    @property
    def findings(self) -> tuple[Finding, ...]:
        """Return the faults, whatever the engine and layout. A misread tensor is silently cast or left unset."""
        kinds = (
            ("FILES", Status.REFUSED, self.damage),
            ("TENSORS", Status.REFUSED, self.misshapen),
            ("TENSORS", Status.UNSAFE, self.misread),
        )
        return tuple(
            Finding(rule, status, None, None, None, message, None)
            for rule, status, messages in kinds
            for message in messages
        )

    @property
    def notes(self) -> tuple[str, ...]:
        if not self.count:
            return ()
        note = f"Read the headers of {self.count:,} tensors, which take {gib(self.stored_bytes)} on disk."
        if self.unchecked:
            note += f" None was recognised as {', '.join(self.unchecked)}, so there the config is trusted."
        return (note,)
