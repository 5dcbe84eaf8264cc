"""From the options that a user gives to the launch that the engine would make of them."""

from copy import deepcopy
from typing import Any

from shardscope.core.errors import ShardscopeError
from shardscope.core.gpu import load_gpu
from shardscope.core.numbers import listed
from shardscope.engines.backends import resolve_backends
from shardscope.engines.engine import ENGINE_RULES
from shardscope.engines.launch import CacheOptions, Launch, Passed
from shardscope.engines.options import BACKENDS, LAYOUT, MEMORY, OPTIONS
from shardscope.engines.releases import parse_release
from shardscope.model.weights import Model
from shardscope.sharding.layout import Layout


def resolve_launch(
    model: Model, *, gpu: Any, engine: str = "vllm", passed: Passed | None = None, **options: Any
) -> Launch:
    """Check `options`, which are rows of `OPTIONS`, and build the launch. One that is left out has its default."""
    if unknown := options.keys() - OPTIONS.keys():
        raise ShardscopeError(f"There is no option {listed(sorted(unknown), 'or')}.")
    groups: dict[str, dict[str, Any]] = {LAYOUT: {}, BACKENDS: {}, MEMORY: {}}
    for name, option in OPTIONS.items():
        value = options.get(name, option.default)
        if value is not option.default:
            option.check(value)
        groups[option.group][name] = deepcopy(value) if isinstance(value, dict) else value
    release = parse_release(engine)
    rules = ENGINE_RULES[release.engine]
    backends = resolve_backends(release, *groups[BACKENDS].values())
    layout = rules.effective_layout(Layout(**groups[LAYOUT]), backends)
    architecture = rules.architectures.get(model.architecture)
    quirks = architecture.quirks_of(release) if architecture else frozenset()
    cache = CacheOptions(**groups[MEMORY])
    return Launch(
        model, load_gpu(gpu), layout, release, backends, cache, architecture, quirks, passed or Passed()
    )
