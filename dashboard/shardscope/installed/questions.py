"""From a launch to the questions that settle it, and to the engine's own arguments."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from shardscope.core.numbers import listed
from shardscope.engines.backends import AUTO
from shardscope.engines.engine import engine_of
from shardscope.engines.invocation import option_flags
from shardscope.engines.launch import Launch
from shardscope.engines.options import DEFAULTS
from shardscope.installed.answers import Question
from shardscope.model.building import CONFIG_FILES
from shardscope.model.tensors import Tensors
from shardscope.model.weights import Model

MAX_STAGES = 16
"""Each pipeline stage is built on its own."""
_BUILD_OPTIONS = ("max_num_seqs", "max_num_batched_tokens", "language_model_only", "speculative")
"""These options can change whether the model is built, and have no field of their own in a question."""
_PASSED = re.compile(r"(VLLM|SGLANG)_(?!.*(PLUGIN|PATH|DIR|ROOT|FOLDER|FILE|HOST|_IP|KEY|CONFIG|USAGE))\w+")
"""The engine's own variables reach it, unless they name code, files or hosts."""


@lru_cache(maxsize=64)
def digest(model: Model) -> str:
    """Digest the config files. Two models with one digest get the same answers."""
    text = json.dumps(dict(model.documents), sort_keys=True).replace("NaN", "null")  # As a review saves it.
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def config_files(model: Model) -> dict[str, Any]:
    files = {name: model.documents[name] for name in CONFIG_FILES if name in model.documents}
    return files | {"config.json": Tensors.of(model.documents).settle_config(files["config.json"])}


def on_one_gpu(launch: Launch) -> Question:
    """Return the question whose answer gives the whole matrices, which a layout that is refused never builds."""
    forced: dict[str, Any] = {"moe_backend": launch.backends.moe, "linear_backend": launch.backends.linear}
    return Question(config=digest(launch.model), engine=str(launch.release), sm=launch.gpu.sm, **forced)


def for_each_stage(launch: Launch, *, whole: bool = True) -> list[Question]:
    """Return a question for each stage. Unless `whole`, the user's other arguments and variables are left out."""
    layout, cache = launch.layout, launch.cache
    options: dict[str, Any] = {"tp": layout.tp, "ep": layout.ep, "pp": layout.pp, "dcp": cache.dcp}
    if launch.release.engine == "vllm":  # SGLang's DP ranks are independent copies.
        arguments = _arguments(launch, _BUILD_OPTIONS, whole)
        if arguments:  # They may be valid only at the launch's own length.
            arguments = _arguments(launch, (*_BUILD_OPTIONS, "max_model_len"), whole)
        options |= {"dp": layout.dp, "kv_cache_dtype": cache.kv_cache_dtype, "arguments": arguments}
    variables = launch.passed.variables if whole else {}
    names = sorted(filter(_PASSED.fullmatch, variables))
    options["variables"] = tuple(f"{name}={variables[name]}" for name in names)
    return [on_one_gpu(launch).model_copy(update={**options, "stage": stage}) for stage in range(layout.pp)]


def about_the_start(launch: Launch, limits: Mapping[str, Any], *, whole: bool = True) -> Question | None:
    """Return the question for a dry run, if one is made. `limits` are the options that the command adds."""
    if launch.release.engine != "vllm" or launch.layout.pp * launch.layout.dp > 1:
        return None
    if launch.passed.fits_length:
        limits = {**limits, "max_model_len": AUTO}
    arguments = _arguments(launch, (*_BUILD_OPTIONS, "max_model_len", "memory_fraction"), whole, limits)
    return for_each_stage(launch, whole=whole)[0].model_copy(update={"arguments": arguments, "start": True})


def _arguments(
    launch: Launch, names: Sequence[str], whole: bool, limits: Mapping[str, Any] | None = None
) -> tuple[str, ...]:
    values = launch.options | dict(limits or {})
    if values["speculative"] and values["speculative"].get("model") == launch.model.name:
        values["speculative"] = {key: value for key, value in values["speculative"].items() if key != "model"}
    flags = option_flags(launch.release.engine, {name: values[name] for name in names}).values()
    return (*(word for flag in flags for word in flag.words), *(launch.passed.arguments if whole else ()))


def draft_checkpoint(launch: Launch) -> str:
    """Return the other checkpoint that speculative decoding names, if it does."""
    name = (launch.cache.speculative or {}).get("model")
    return "" if name in (None, "ngram", launch.model.name) else str(name)


def beyond_stand_ins(launch: Launch) -> str:
    """Name the parts of the launch that the engine cannot be asked about."""
    layout, backends, is_sglang = launch.layout, launch.backends, launch.release.engine == "sglang"
    parts = {
        f"{backends.a2a} dispatch": backends.a2a != AUTO,
        f"more than {MAX_STAGES} pipeline stages": layout.pp > MAX_STAGES,
        "a draft model from the Hub": draft_checkpoint(launch)[:1] not in "/.",
        "SGLang's speculative decoding": is_sglang and launch.cache.speculative is not None,
        "SGLang's pipeline parallelism": is_sglang and layout.pp > 1,
        "SGLang's attention DP": layout.attention_dp > 1,
        "SGLang's decode context parallelism": is_sglang and launch.cache.dcp > 1,
        "a forced linear back end in SGLang": is_sglang and backends.linear != AUTO,
    }
    return listed((part for part, applies in parts.items() if applies), "or")


def engine_options(launch: Launch, question: Question) -> dict[str, Any]:
    """Return vLLM's arguments or the keywords of SGLang's `ServerArgs`, and variables of the environment."""
    engine, method = launch.release.engine, engine_of(launch).at_load_method(launch)
    variables = dict(each.split("=", 1) for each in question.variables)
    options = {"variables": variables, "stage": question.stage, "start": question.start}
    if engine == "sglang":
        keywords = {"moe_runner_backend": question.moe_backend} | ({"quantization": method} if method else {})
        return options | {"keywords": {"tp_size": question.tp, "ep_size": question.ep, **keywords}}
    values = {name: getattr(question, name, default) for name, default in DEFAULTS.items()}
    server = engine_of(launch).invocation(launch, values)
    words = [word for name, flag in server.flags.items() if name in values for word in flag.words]
    arguments = [*words, *(["--quantization", method] if method else []), *question.arguments]
    return options | {"arguments": arguments, "variables": {**server.variables, **variables}}
