"""The one table of a launch's options. The CLI, links, the sidebar, reviews and commands are made from it."""

import json
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

from shardscope.core.errors import ShardscopeError
from shardscope.core.numbers import listed
from shardscope.engines.backends import AUTO, CHOICES
from shardscope.sharding.layout import MAX_GPUS

LAYOUT, BACKENDS, MEMORY = "Layout", "Back ends", "Memory"
MAX_JSON_CHARACTERS = 4096
_SWITCH_WORDS = {"true": True, "false": False}


@dataclass(frozen=True, slots=True)
class Option:
    """An option is a keyword of `shardscope.plan`. Its type is int, float, str, bool or dict."""

    name: str
    label: str
    help: str
    vllm: str = ""
    sglang: str = ""
    """Each holds every spelling of that engine's flag. The first is the one that is printed."""
    _: KW_ONLY
    type: type
    default: Any
    group: str
    unset: str = ""
    """`unset` says what None means, where that is the default."""
    most: float = MAX_GPUS
    choices: tuple[Any, ...] = ()
    """These are the usual values of a number, or all the valid ones of text."""

    def spellings(self, engine: str) -> list[str]:
        return str(getattr(self, engine)).split()

    def offered(self, engine: str) -> tuple[Any, ...]:
        """Return the values that a menu offers besides the default. A size that depends on the layout has none."""
        return CHOICES[engine][self.name] if self.group == BACKENDS else self.choices

    def check(self, value: Any) -> None:
        if value is None and self.default is None:
            return
        if self.type is int:
            wanted = f"a whole number from 1 to {self.most:,}"
            fine = type(value) is int and 1 <= value <= self.most
        elif self.type is float:
            wanted = f"above 0 and at most {self.most}"
            fine = isinstance(value, int | float) and not isinstance(value, bool) and 0 < value <= self.most
        elif self.type is str and self.choices:
            wanted, fine = listed(self.choices, "or"), value in self.choices
        elif self.type is dict:
            wanted = f"a JSON object of at most {MAX_JSON_CHARACTERS:,} characters"
            fine = _is_short_json(value)
        else:
            wanted, fine = "text" if self.type is str else "true or false", isinstance(value, self.type)
        if not fine:
            raise ShardscopeError(f"{self.name} must be {wanted}, not {value!r:.80}.")

    def parse(self, text: str) -> Any:
        """Read the value from a link or a form. `write` is the inverse."""
        value: Any = text
        try:
            if self.type is bool:
                value = _SWITCH_WORDS.get(text.lower(), text)
            elif self.type is dict:
                value = json.loads(text) if len(text) <= MAX_JSON_CHARACTERS else text
            else:
                value = self.type(text)
        except (ValueError, RecursionError):
            pass  # The check below names the option and what it takes.
        self.check(value)
        return value

    def write(self, value: Any) -> str:
        return json.dumps(value, separators=(",", ":")) if self.type in (bool, dict) else str(value)


def _is_short_json(value: Any) -> bool:
    try:
        return isinstance(value, dict) and len(json.dumps(value, allow_nan=False)) <= MAX_JSON_CHARACTERS
    except (TypeError, ValueError, RecursionError):
        return False


def _powers_of_two(first: int, last: int) -> tuple[int, ...]:
    return tuple(2**power for power in range(first, last + 1))


_size = partial(Option, type=int, default=1, group=LAYOUT)
_backend = partial(Option, type=str, default=AUTO, group=BACKENDS)
_memory = partial(Option, type=int, default=None, group=MEMORY)
_switch = partial(Option, type=bool, default=False, group=MEMORY)

# fmt: off
_TABLE = (
    _size("tp", "TP", "Tensor-parallel size.",
          "--tensor-parallel-size -tp", "--tp-size --tensor-parallel-size --tp"),
    _size("ep", "EP", "Ranks that share out the experts. For vLLM, 1 or tp x dp.",
          "", "--ep-size --expert-parallel-size --ep"),
    _size("dp", "DP", "The engine's own data parallelism.",
          "--data-parallel-size -dp", "--dp-size --data-parallel-size --dp"),
    _size("pp", "PP", "Pipeline stages.",
          "--pipeline-parallel-size -pp", "--pp-size --pipeline-parallel-size --pp"),
    _size("attention_dp", "Attention DP", "SGLang's attention DP, which divides tp.",
          "", "--attn-dp-size --attention-data-parallel-size"),
    _size("replicas", "Replicas", "Independent servers."),

    _backend("moe_backend", "Expert kernels (back end)", "Force the experts' kernel.",
             "--moe-backend", "--moe-runner-backend"),
    _backend("linear_backend", "Linear back end", "Force the other layers' kernel.",
             "--linear-backend", "--fp8-gemm-backend --fp4-gemm-backend"),
    _backend("a2a_backend", "All-to-all", "All-to-all back end, such as deepep.",
             "--all2all-backend", "--moe-a2a-backend"),
    _backend("dispatch_dtype", "Dispatch", "What SGLang's DeepEP sends: fp8 or bf16.",
             "", "--deepep-dispatcher-output-dtype"),

    _memory("memory_fraction", "Share of memory", "The part of a GPU's memory that the engine may use.",
            "--gpu-memory-utilization --device-memory-utilization", "--mem-fraction-static",
            type=float, unset="the release's own", most=1, choices=(0.7, 0.8, 0.85, 0.9, 0.95, 0.98)),
    _memory("max_model_len", "Context length", "The context length, in tokens.",
            "--max-model-len", "--context-length",
            unset="the model's own, shortened to fit", most=2**30, choices=_powers_of_two(12, 20)),
    _memory("kv_cache_dtype", "Cache type", "The cache's type: auto or fp8.",
            "--kv-cache-dtype", "--kv-cache-dtype",
            type=str, default=AUTO, choices=(AUTO, "fp8")),
    _memory("dcp", "DCP", "Decode context parallelism: ranks that share out a cache.",
            "--decode-context-parallel-size -dcp", "--dcp-size --decode-context-parallel-size --dcp",
            default=1),
    _memory("requests", "Users at once", "Requests of that length that must fit at once.",
            default=1, most=2**20, choices=_powers_of_two(0, 8)),
    _memory("max_num_seqs", "Sequences in a step", "The most sequences in one step.",
            "--max-num-seqs", "--max-running-requests",
            unset="the release's own, lowered to fit", most=2**20, choices=_powers_of_two(0, 10)),
    _memory("max_num_batched_tokens", "Tokens in a step", "The most tokens in one step.",
            "--max-num-batched-tokens", "--chunked-prefill-size",
            unset="the release's own", most=2**30, choices=_powers_of_two(10, 15)),
    _switch("enforce_eager", "No CUDA graphs", "Capture no CUDA graphs.",
            "--enforce-eager", "--disable-cuda-graph --disable-decode-cuda-graph"),
    _switch("language_model_only", "Text only", "Leave out the vision tower.",
            "--language-model-only", "--language-model-only"),
    _memory("speculative", "Speculative decoding",
            'vLLM\'s --speculative-config, such as {"method": "mtp", "num_speculative_tokens": 1}.',
            "--speculative-config -sc",
            type=dict, unset="off", choices=tuple({"method": "mtp", "num_speculative_tokens": n} for n in (1, 2, 3))),
)
# fmt: on

OPTIONS: Mapping[str, Option] = {option.name: option for option in _TABLE}
"""These are all the keywords of `shardscope.plan` but the model, `gpu`, `engine` and `ask`."""
DEFAULTS: Mapping[str, Any] = {option.name: option.default for option in _TABLE}


def own_flags(options: Mapping[str, Any]) -> list[str]:
    """Spell the options that are not at their defaults as flags of `shardscope`."""
    words = []
    for name, value in options.items():
        if value != (option := OPTIONS[name]).default:
            words += [f"--{name.replace('_', '-')}", *([] if option.type is bool else [option.write(value)])]
    return words


def options_in(group: str) -> list[Option]:
    return [option for option in _TABLE if option.group == group]
