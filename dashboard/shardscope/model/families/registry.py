"""Which description goes with which entry of `architectures`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from shardscope.model.decoder import Decoder
from shardscope.model.weights import Trait

Description = Callable[[Decoder], None]


@dataclass(frozen=True, slots=True)
class Family:
    describe: Description
    traits: frozenset[Trait]
    since: Mapping[str, str]


FAMILIES: dict[str, Family] = {}


def family(
    architecture: str, *traits: Trait, vllm: str | None = "0", sglang: str | None = "0"
) -> Callable[[Description], Description]:
    """Register a description. `vllm` and `sglang` are the first release with the architecture, or None."""
    since = {engine: first for engine, first in (("vllm", vllm), ("sglang", sglang)) if first}

    def register(describe: Description) -> Description:
        FAMILIES[architecture] = Family(describe, frozenset(traits), since)
        return describe

    return register
