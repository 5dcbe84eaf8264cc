"""What a command holds that was not understood, and could change the outcome."""

import re
from collections.abc import Collection, Iterator
from itertools import pairwise
from typing import Any

from shardscope.core.errors import ShardscopeError
from shardscope.engines.nodes import gpus_per_node
from shardscope.engines.options import MEMORY, OPTIONS
from shardscope.engines.variables import applies_variable
from shardscope.engines.vllm.command import FORCE_MARLIN
from shardscope.launches import flags
from shardscope.launches.options import AT_LOAD, CONTEXT_FIELD, OVERRIDES, modelled_settings, option_value
from shardscope.launches.parsed import DEVICES, SHARED_GPU, ParsedCommand, Unread
from shardscope.launches.parsers import Argument, parser_for
from shardscope.launches.programs import container_options
from shardscope.launches.refusals import (
    METHOD_NAMES,
    contradicts_checkpoint,
    local_gpus,
    meets_recorded_parser,
)
from shardscope.launches.words import Word, joined
from shardscope.planning.plan import Plan

_NO_FLOAT16 = ("Gemma", "Glm4", "Plamo")
"""vLLM refuses these families in float16, which they overflow."""


def is_waived(name: str, allowed: Collection[str]) -> bool:
    """Dashes, underscores and a variable's $ do not count, and a flag's name covers its dotted fields."""

    def plain(text: str) -> str:
        return text.strip("-${}").partition("=")[0].replace("_", "-").lower()

    return bool(name) and any(plain(each) in (plain(name), plain(name).partition(".")[0]) for each in allowed)


def is_allowed(argument: Argument, allowed: Collection[str]) -> bool:
    names = (argument.name, *(argument.flag.names if argument.flag else ()))
    return any(is_waived(f"{name}.{argument.key}".rstrip("."), allowed) for name in names)


def unread_in(command: ParsedCommand, plan: Plan, allowed: Collection[str]) -> list[Unread]:
    """`plan` is what the rules make of the command's options."""
    found = [*command.unread, *_variables(command, plan), *_placing(command, plan), *_together(command, plan)]
    last = {(each.setting or each.text, each.key): each for each in command.parsed(plan.release)}
    for argument in last.values():
        found += () if is_allowed(argument, allowed) else _argument(argument, command, plan)
    # A script that installs the release which is judged leaves no doubt.
    return [each for each in found if not is_waived(each.name, allowed) and each.name != str(plan.release)]


def _not_modelled(name: str, what: str, *, changes_weights: bool) -> Unread:
    return Unread(name, f"Shardscope does not model {what[:120]}", changes_weights)


def _argument(argument: Argument, command: ParsedCommand, plan: Plan) -> Iterator[Unread]:
    name, setting, flag = argument.name, argument.setting, argument.flag
    parts = [part for word in argument.values for part in word.unresolved]
    objection, option = (
        parser_for(plan.release).objection(argument),
        modelled_settings(command.engine).get(setting),
    )
    is_harmless = (flag and flag.frontend and setting != "lora_modules") or flags.HARMLESS.fullmatch(
        setting or name[2:].replace("-", "_")
    )
    if (objection and meets_recorded_parser(command, plan.release)) or not (name or (parts and not setting)):
        return
    if not name or any(part.shell == "{" for part in parts):
        yield Unread(name or parts[0].variable or argument.text, f"the value of {argument.text} is not known")
    elif objection and command.form in ("command", "manifest"):
        yield Unread(name, f"{plan.release.label} may not take {name}, as its flags are not recorded", False)
    elif is_harmless:
        if objection and command.form == "keywords":
            yield Unread(name, f"{plan.release.label} may not take {name}", False)
        elif not (objection or parts):
            yield from _parser_name(argument, command, plan)
    elif objection:
        yield _not_modelled(name, argument.text, changes_weights=bool(option))
    elif parts:
        shapes_weights = (option and OPTIONS[option].group != MEMORY) or setting == "quantization"
        changes_weights = bool(shapes_weights or flags.CHANGES_WEIGHTS.fullmatch(setting))
        yield Unread(name, f"the value in {argument.text} is not known", changes_weights)
    elif option and setting != "kv_cache_dtype":
        yield from _option(argument, option, command)
    elif argument.key or not flag or argument.value != flag.default:
        for path, value in _fields(setting, argument.value):
            effect, field = _effect(path, value, command, plan), path.removeprefix(setting)
            # An engine that started with all the arguments has judged them itself.
            if effect or (effect is False and not (plan.run and plan.run.stage == "done")):
                yield _not_modelled(
                    name + field, name + field if field else argument.text, changes_weights=effect
                )


def _parser_name(argument: Argument, command: ParsedCommand, plan: Plan) -> Iterator[Unread]:
    """vLLM looks these names up once it has started, among its own and those of plug-ins."""
    given, flag = command.given(plan.release), parser_for(plan.release).matches(argument.name)[0]
    is_used = argument.setting != "tool_call_parser" or "enable_auto_tool_choice" in given
    is_closed = flag.registered and is_used and not any("parser_plugin" in each for each in given)
    if is_closed and argument.value and argument.value not in (flag.registered or ()):
        yield Unread(
            argument.name, f"{plan.release.label} has no {argument.text} unless a plug-in adds it", False
        )


def _option(argument: Argument, name: str, command: ParsedCommand) -> Iterator[Unread]:
    option = OPTIONS[name]
    if argument.name in option.spellings(command.engine) or type(argument.value) is option.type:
        try:
            option_value(option, command.engine, argument.value)
        except ShardscopeError:
            if option.type is not dict or not argument.key:
                yield _not_modelled(argument.name, argument.text, changes_weights=option.group != MEMORY)


def _fields(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict) and path.count(".") < 3:
        for key, each in value.items():
            yield from _fields(f"{path}.{key}", each)
    else:
        yield path, value


def _effect(path: str, value: Any, command: ParsedCommand, plan: Plan) -> bool | None:
    """None means that the setting cannot change this plan's outcome, and True that it changes the weights."""
    setting, _, field = path.partition(".")
    model, text = plan.model, str(value)

    def matches(table: dict[str, str]) -> bool:
        return any(re.fullmatch(table[name], text) for name in (path, setting) if name in table)

    if flags.HARMLESS.fullmatch(path) or matches(flags.HARMLESS_VALUES):
        return None
    if setting in OVERRIDES and CONTEXT_FIELD.match(field):
        return None
    role, failing = (
        flags.SPLITS_OTHERWISE.get(setting),
        [each for each in plan.findings if not each.status.loads],
    )
    if role and {each.weight and plan.weights[each.weight].weight.role.name for each in failing} == {role}:
        return True
    if matches(flags.SAVES_MEMORY):
        return False if plan.lacks_room else None
    if role and setting != "limit_mm_per_prompt":
        return None if role != "EXPERTS" and _has_room_for(role, plan) else False
    stored = model.main_format.method
    if setting == "quantization":
        is_read = text.lower() in ("none", *METHOD_NAMES.get(stored, ())) or (
            stored == "online" and text in AT_LOAD
        )
        is_refused = contradicts_checkpoint(command.settings(plan.release), plan)
        return None if is_read or is_refused or model.unmodelled else True
    if setting == "long_prefill_token_threshold":
        return None if value <= plan.max_model_len else False
    if setting == "tokenizer_mode":  # The other modes are each named for the family that they serve.
        return None if text.replace("_", "") in model.architecture.lower() else False
    if setting == "dtype" and text in ("half", "float16"):
        takes_it = stored in ("awq", "gptq") or not model.main_format.quantized
        return (
            None if model.float16 or (takes_it and not model.architecture.startswith(_NO_FLOAT16)) else False
        )
    if setting == "kv_cache_dtype":
        is_own = text in (("float16",) if model.float16 else ("bfloat16", "bf16"))
        return None if is_own or (text == "fp8_e5m2" and not model.main_format.quantized) else False
    if setting in ("block_size", "page_size") and type(value) is int:
        # Attention kernels take multiples of 16 tokens, latent ones of 64, and compressed caches of 256.
        least = (256 if each.tokens_per_entry > 1 else 64 if each.latent else 16 for each in model.caches)
        return None if value % max(least, default=16) == 0 and 0 < value <= 256 else False
    return bool(flags.CHANGES_WEIGHTS.fullmatch(setting))


def _has_room_for(role: str, plan: Plan) -> bool:
    """The requests would still fit if each rank held all the weights of this role."""
    weights = [weight for weight in plan.model.weights if weight.role.name == role]
    extra = sum(weight.format.value_bytes(weight.rows, weight.columns) * weight.count for weight in weights)
    memory = plan.memory
    if not (plan.works and memory and memory.full_requests and memory.tightest.room > 0):
        return not extra or plan.starts is False
    left = memory.full_requests * (1 - extra / memory.tightest.room)
    return left >= max(plan.launch.cache.requests, memory.caches)


def _variables(command: ParsedCommand, plan: Plan) -> Iterator[Unread]:
    for name, value in command.variables.items():
        is_vllm = command.engine == "vllm"  # Only vLLM lists the variables that it reads.
        is_read = name in parser_for(plan.release).variables if is_vllm else name.startswith("SGL")
        is_own = name in (FORCE_MARLIN, *flags.ANY_LENGTH.values())
        is_applied = value.known and (is_own or applies_variable(plan.release, name, value.text))
        patterns = (values for names, values in flags.VARIABLE_VALUES.items() if re.fullmatch(names, name))
        is_odd = value.known and not all(re.fullmatch(values, value.text) for values in patterns)
        if (is_odd and (is_read or name.startswith("PYTORCH"))) or (
            is_read and flags.is_engine_variable(name) and not is_applied
        ):
            yield _not_modelled(name, f"{name}={value.text}", changes_weights=False)


def _together(command: ParsedCommand, plan: Plan) -> Iterator[Unread]:
    """Parts that are each understood may still not go together."""
    given, settings = command.given(plan.release), command.settings(plan.release)
    for one, other in flags.CLASHES:
        if settings.get(one) and settings.get(other):
            yield Unread(given[other].name, f"{given[one].name} may not go with {given[other].name}", False)
    for setting in given.keys() & {"data_parallel_rank", "data_parallel_external_lb"}:
        if plan.layout.dp > 1 and not plan.model.experts:
            yield Unread(given[setting].name, f"{given[setting].name} may need a model with experts", False)
    if "model" in given and not given["model"].name and joined(command.launcher).endswith("api_server"):
        yield Unread("--model", "api_server takes its model only from --model", False)
    if command.engine == "sglang" and ":" in str(settings.get("served_model_name")):
        yield Unread("--served-model-name", "SGLang may refuse a served name with a colon", False)
    if (settings.get("chunked_prefill_size") or 0) > 0 and settings["chunked_prefill_size"] % (
        settings.get("page_size") or 1
    ):
        yield Unread("--page-size", "SGLang may refuse a chunk that is no whole number of pages", False)
    if Word.of("--") in command.arguments:
        yield Unread("--", "what follows -- is no flag")
    for sign, source in pairwise(word.text for word in command.tail):
        if sign == "<" and not source.startswith("/dev/"):
            yield Unread(source, f"the shell takes <{source[:60]} for a file to read", False)


def _placing(command: ParsedCommand, plan: Plan) -> Iterator[Unread]:
    needed, most = local_gpus(command, plan), gpus_per_node(plan.launch)
    shown, devices = command.variables.get(DEVICES), command.devices
    if shown and shown.known and not re.fullmatch(r"(?:(?:-?\d+|(?:GPU|MIG)-[\w/-]+)(?:, ?|$))*", shown.text):
        yield Unread(DEVICES, f"{DEVICES}={shown.text[:60]} is no list of GPUs", False)
    elif shown and not shown.known and needed > 1:
        yield Unread(DEVICES, f"the value of {DEVICES} is not known", False)
    elif devices is None and needed > most:
        yield Unread("--nnodes", f"it needs {needed} GPUs on one node, and a node usually has {most}", False)
    elif devices is not None and not needed and len(devices) < min(plan.layout.tp, most):
        yield Unread("--nnodes", "it has fewer GPUs than ranks, and the other nodes are not known", False)
    if command.claimed and (command.engine != "vllm" or plan.memory_fraction == 1):
        yield SHARED_GPU
    asks_for_gpus = container_options(command).keys() & {"--gpus", "--runtime", "--device", "--privileged"}
    if command.container and not (asks_for_gpus or "NVIDIA_VISIBLE_DEVICES" in command.variables):
        why = "its container is given no GPUs, and has some only if NVIDIA's runtime is the host's default"
        yield Unread("--gpus", why, False)
