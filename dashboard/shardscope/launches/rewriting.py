"""Changing a user's arguments into those of another plan. Whatever need not change stays as it was written."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from shardscope.core.numbers import listed
from shardscope.engines.invocation import Invocation
from shardscope.engines.nodes import gpus_per_node
from shardscope.engines.options import BACKENDS, LAYOUT, OPTIONS, options_in
from shardscope.engines.releases import Release
from shardscope.engines.vllm.command import FORCE_MARLIN
from shardscope.launches.flags import SUCCESSORS
from shardscope.launches.options import AT_LOAD, modelled_settings, settings_for
from shardscope.launches.parsed import DEVICES, OFFICIAL_IMAGE, Commands, Container, ParsedCommand, first_gpus
from shardscope.launches.parsers import MODEL, Argument, arguments_in, parser_for
from shardscope.launches.programs import CDI_GPU, flag_and_value
from shardscope.launches.refusals import contradicts_checkpoint, local_gpus, refusals, rejected, uses_ray
from shardscope.launches.slurm import asking_for
from shardscope.launches.words import Word, Words, joined, words
from shardscope.model.what_if import needs_new_checkpoint
from shardscope.planning.plan import Plan

SIZES = tuple(option.name for option in options_in(LAYOUT))
SPELLED_BY_RELEASE = (*SIZES, "enforce_eager", *(option.name for option in options_in(BACKENDS)))
_OF_NODES = ("nnodes", "node_rank", "headless", "master_addr", "dist_init_addr")
OF_DP_RANKS = re.compile(
    r"data_parallel_(?:size_local|start_rank|rank|address|rpc_port|\w+_lb)|api_server_count"
)
NO_STAGES = {"VLLM_PP_LAYER_PARTITION": None, "SGLANG_PP_LAYER_PARTITION": None}


def with_arguments(command: ParsedCommand, release: Release, changes: Mapping[str, Words]) -> ParsedCommand:
    """`changes` has the new words of each setting, or of a flag that has no setting. No words remove it.

    A setting that is there keeps its place and, if only its value changes, its spelling.
    """
    pending = dict(changes)
    line: list[Word] = []
    for old in command.parsed(release):
        key = old.setting or old.name
        if key not in changes:
            line += old.words
        elif len(new := pending.pop(key, ())) == 2 and old.values and old.name and not old.key:
            is_attached = len(old.words) == 1
            line += [Word.of(f"{old.name}=", *new[1].parts)] if is_attached else [old.words[0], new[1]]
        elif key == MODEL[command.engine] and new and old.name:
            line += [Word.of(old.name), new[-1]]
        else:
            line += new
    first = pending.pop(MODEL[command.engine], ())
    return replace(command, arguments=(*first, *line, *(word for new in pending.values() for word in new)))


def _by_setting(invocation: Invocation, release: Release) -> dict[str, Argument]:
    return {each.setting or each.name: each for each in arguments_in(words(*invocation.arguments), release)}


def with_options(command: ParsedCommand, plan: Plan, names: Collection[str]) -> ParsedCommand:
    """The options of these `names` get the flags that our own command for `plan` has."""
    release, server = plan.release, plan.invocations[0]
    ours, theirs, given = _by_setting(server, release), command.settings(release), command.given(release)
    changes: dict[str, Words] = {}
    for setting in (each for name in OPTIONS if name in names for each in settings_for(command.engine, name)):
        new, old, value = ours.get(setting), given.get(setting), theirs.get(setting, ...)
        if new and value != new.value:
            changes[setting] = new.words if old or new.value != 1 or new.value is True else ()
        elif old and not new and value not in (False, old.flag and old.flag.default):
            changes[setting] = ()
    variables = dict(command.variables)
    if "moe_backend" in names or "linear_backend" in names:
        variables.pop(FORCE_MARLIN, None)
        variables |= {name: Word.of(value) for name, value in server.variables.items() if name != DEVICES}
    return replace(with_arguments(command, release, changes), variables=variables)


def with_model(command: ParsedCommand, plan: Plan) -> ParsedCommand:
    """The command gets what the model needs: a new path, quantization as it loads, or leave to run its code."""
    ours, theirs = _by_setting(plan.invocations[0], plan.release), command.settings(plan.release)
    model, given, names = MODEL[command.engine], command.given(plan.release), []
    if needs_new_checkpoint(plan.model):
        names += [model, "revision", "hf_config_path", "quantization"]
    elif model not in given:
        names.append(model)
    format, asked = plan.model.main_format, AT_LOAD.get(str(theirs.get("quantization")))
    if (format.method == "online" and asked != format.kind) or (asked and not format.quantized):
        names.append("quantization")
    if "trust_remote_code" not in given:
        names.append("trust_remote_code")
    if theirs.get("kv_cache_dtype", "auto") == "auto" and "kv_cache_dtype" in ours:
        names.append("kv_cache_dtype")
    changes = {name: ours[name].words if name in ours else () for name in names}
    return with_arguments(command, plan.release, changes)


def with_release(command: ParsedCommand, release: Release) -> ParsedCommand:
    if not (official := OFFICIAL_IMAGE.fullmatch(command.image)) or command.version == release.version:
        return command
    image = f"{official['name']}:v{release.version}"
    if command.container:
        return replace(command, image=image, container=replace(command.container, image=Word.of(image)))
    return replace(command, image=image, manifest_needs={**command.manifest_needs, "image": image})


def with_variables(command: ParsedCommand, changes: Mapping[str, str | None]) -> ParsedCommand:
    """None unsets a variable."""
    kept = {name: value for name, value in command.variables.items() if changes.get(name, "") is not None}
    return replace(command, variables=kept | {name: Word.of(text) for name, text in changes.items() if text})


def placed(commands: Commands, plan: Plan) -> Commands:
    """Each process of `plan` gets a command, on the user's GPUs first, and on a port that counts up from theirs."""
    release, first, servers = plan.release, commands[0], plan.invocations
    theirs, given, is_single = first.settings(release), first.given(release), plan.layout.replicas == 1
    own_devices = (device for each in commands if each.node == first.node for device in each.devices or ())
    others = sorted(map(str, range(gpus_per_node(plan.launch))), key=first.others_gpus.__contains__)
    pool = list(dict.fromkeys([*own_devices, *others]))
    share, port = plan.layout.gpus // len(servers), theirs.get("port", plan.engine.port)
    if uses_ray(theirs) and is_single:  # Ray finds the other nodes.
        command = with_arguments(first, release, dict.fromkeys(_OF_NODES, ()))
        return (command if first.devices is None else _on_gpus(command, pool[:share]),)
    obsolete = ["base_gpu_id", *filter(OF_DP_RANKS.fullmatch, given)]
    obsolete += ["distributed_executor_backend"] if theirs.get("distributed_executor_backend") != "mp" else []
    found = []
    for server in servers:
        ours = _by_setting(server, release)
        place = [each for each in servers if each.node == server.node].index(server)
        changes: dict[str, Words] = dict.fromkeys(obsolete, ())
        for name in _OF_NODES:  # With one server, their address of the first node still holds.
            if not (is_single and name.endswith("addr") and name in given and name in ours):
                changes[name] = ours[name].words if name in ours else ()
        step = ours["port"].value - plan.engine.port if "port" in ours else 0
        if step or ("port" in ours and "port" not in given):
            changes["port"] = words("--port", str(port + step))
        if place:  # Only one server can have these. Without the port, SGLang finds a free one.
            changes |= {
                "nccl_port": (),
                "uds": words("--uds", f"{theirs['uds']}.{place}") if "uds" in theirs else (),
            }
        command = with_arguments(first, release, changes)
        if first.devices is not None or not (is_single or "nnodes" in ours):
            command = _on_gpus(command, pool[place * share :][:share])
        container = command.container
        container = container and _own_container(container, place, port, step, "nnodes" in ours)
        tail, inside = (
            tuple(_own_file(word, place) for word in each) for each in (first.tail, first.tail_inside)
        )
        node = f"# Node {server.node}" if servers[-1].node else ""
        found.append(replace(command, container=container, node=node, tail=tail, tail_inside=inside))
    return tuple(found)


def _on_gpus(command: ParsedCommand, devices: Sequence[str]) -> ParsedCommand:
    names, count = ",".join(devices), str(len(devices))
    if not (container := command.container):
        needs = {} if command.gpus is None else {f"GPUs of each {command.holder}": count}
        if step := asking_for(command, len(devices)):  # Slurm chooses which, and numbers them from 0.
            needs = needs if len(devices) > len(command.gpus or ()) else {}
            return replace(with_variables(step, {DEVICES: None}), manifest_needs=needs)
        command = with_variables(command, {DEVICES: names})
        return replace(command, gpus=None, manifest_needs={**command.manifest_needs, **needs})
    old = [each for each in container.options if re.match(f"--gpus|--device.{CDI_GPU}", joined(each))]
    are_first = list(devices) == first_gpus(count)
    is_count = are_first and old and flag_and_value(old[0])[1].text.isdecimal()
    options = [option for option in container.options if option not in old]
    new = words("--gpus", count if is_count else f'"device={names}"')
    options.insert(container.options.index(old[0]) if old else 0, new)
    command = with_variables(command, {DEVICES: None, "NVIDIA_VISIBLE_DEVICES": None})
    return replace(command, container=replace(container, options=tuple(options)), gpus=tuple(devices))


def _own_container(container: Container, place: int, port: int, step: int, spans_nodes: bool) -> Container:
    """Each container has its own name and published ports, and one that spans nodes needs the host's network."""
    options = []
    for option in container.options:
        flag, value = flag_and_value(option)
        if flag == "--name" and place:
            option = (Word.of(flag), Word.of(*value.parts, f"-{place}"))
        elif flag in ("-p", "--publish") and step:
            ports = re.fullmatch(
                rf"(.*:)?(\d+):{port}(?:/tcp)?", value.text if value.known else f"{port}:{port}"
            )
            option = words(flag, f"{ports[1] or ''}{int(ports[2]) + step}:{port + step}") if ports else ()
        if option and not (spans_nodes and flag in ("--network", "--net")):
            options.append(option)
    options += [words("--network", "host")] if spans_nodes else []
    return replace(container, options=tuple(options))


def _own_file(word: Word, place: int) -> Word:
    is_file = not re.fullmatch(r"\d*[<>&|]+[\d-]*|tee|-.*|/dev/.*", word.text)
    return Word.of(*word.parts, f".{place}") if place and is_file else word


def mended(commands: Commands, plan: Plan) -> tuple[Commands, list[str]]:
    """The commands lose the faults that have one plain mend, and the words say what was done."""
    release, first, done = plan.release, commands[0], []
    parser, modelled = parser_for(release), modelled_settings(release.engine)
    gone = {
        each.setting: each.name
        for each, _ in rejected(first, release)
        if each.flag and all(flag.removed for flag in parser.matches(each.name))
    }
    changes = {
        setting: words(*SUCCESSORS.get(name, ())) for setting, name in gone.items() if setting not in modelled
    }
    respelled = SPELLED_BY_RELEASE if gone.keys() & modelled else ()
    if gone:
        done.append(f"do without {listed(gone.values())}")
    if contradicts_checkpoint(first.settings(release), plan):
        done.append("drop --quantization")
        changes["quantization"] = ()
    rules = {finding.rule for each in commands for finding in refusals(each, plan)}
    if "CMD-EXPERTS" in rules:
        done.append("turn expert parallelism off")
        changes["enable_expert_parallel"] = ()
    commands = tuple(
        with_options(with_arguments(each, release, changes), plan, respelled) for each in commands
    )
    if "CMD-CACHE" in rules:
        done.append("name the FP8 cache")
        commands = tuple(with_model(each, plan) for each in commands)
    is_too_wide = first.devices is None and local_gpus(first, plan) > gpus_per_node(plan.launch)
    if is_too_wide or rules & {"CMD-GPUS", "CMD-RANKS"}:
        nodes = plan.invocations[-1].node + 1
        done.append(f"spread it over {nodes} nodes" if nodes > 1 else "give it enough GPUs")
        commands = placed(commands, plan)
    return commands, done
