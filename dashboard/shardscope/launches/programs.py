"""Finding the engine in one command line, behind wrappers, containers and shells."""

import csv
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

from shardscope.launches.parsed import (
    LAUNCHER,
    OFFICIAL_IMAGE,
    Container,
    ParsedCommand,
    Unread,
    clears_variables,
    first_gpus,
    unread_variables,
)
from shardscope.launches.words import Word, Words, assignment

FollowScript = Callable[[Word, Mapping[str, Word], Words, str], list[ParsedCommand]]
"""A shell is followed from its script, its variables, its positional parameters and its name."""
Options = Sequence[tuple[str, Word]]
"""The options of a container are given as the flags of `docker run`, each with its value."""

ONLY_MENTIONS = (
    "echo",
    "printf",
    "grep",
    "egrep",
    "pgrep",
    "pkill",
    "killall",
    "sed",
    "awk",
    "logger",
    "tee",
)
_ENGINE_FLAG = re.compile(
    r"(?<!\S)(?:--(?:tensor.parallel.size|max.model.len|gpu.memory.utilization|tp-size)|-tp)\b"
    r"|\b(?:LLM|sgl\.Engine)\("
)
MENTION = re.compile(f"{LAUNCHER.pattern}|{_ENGINE_FLAG.pattern}")
_WRAPPERS = re.compile(
    r"sudo|env|exec|command|nohup|setsid|time|timeout|nice|ionice|stdbuf|numactl|taskset|chrt|srun|salloc|uvx?|poetry"
    r"|pixi|pipenv|conda|mamba|micromamba|nsys|py-spy|tini|dumb-init|gosu|(?:python|pypy)[\d.]*|apptainer"
    r"|singularity"
)
"""A wrapper runs the rest of its arguments as they are."""
_SWITCHES = re.compile(
    r"(?s)-[ditPq]+|-[evp].+|--(?:rm|detach|interactive|tty|privileged|init|read-only|replace|quiet|publish-all"
    r"|no-healthcheck|oom-kill-disable|sig-proxy)|--[\w-]+=.*"
)
_INSTALLS = re.compile(
    r"(?:\bpip3? install|\buvx?) (?:\S+ ){0,40}?['\"]?((?:vllm|sglang)(?:\[\S*])?[=<~]=?[\w.*]+)"
)
_STARTS_NO_SERVER = ("bench", "chat", "complete", "collect-env", "version", "-v", "--version", "-h", "--help")
CDI_GPU = "nvidia.com/gpu="


def engine_named_in(text: str) -> str:
    return "sglang" if re.search(r"sglang|model[-_]path|tp[-_]size|mem.fraction.static", text) else "vllm"


def unread_launch(text: str, why: str, program: str = "") -> ParsedCommand:
    """The text holds a launch whose arguments cannot be had. With a `program`, it only looks like one."""
    return ParsedCommand(engine_named_in(text), (), unread=(Unread(program, why),))


def installed_by(text: str) -> tuple[Unread, ...]:
    """A command that installs one release of an engine leaves a doubt, unless that is the one which is judged."""
    names = (re.sub(r"\[.*]", "", name) for name in _INSTALLS.findall(text))
    return tuple(Unread(name, f"it installs {name}. Give that release as the engine") for name in names)


def commands_in(line: Words, environment: Mapping[str, Word], follow: FollowScript) -> list[ParsedCommand]:
    texts = [word.text for word in line]
    names = [text.rpartition("/")[2] for text in texts]
    program = re.split(r"[=\s]", texts[0])[0][:60]  # A secret may follow.
    for place, name in enumerate(names):
        before = line[:place]
        # Whatever a variable in front of `-m` stands for, only Python takes that flag.
        is_plain = not before or bool(_WRAPPERS.fullmatch(names[0])) or (place, texts[1]) == (2, "-m")
        if name in ("docker", "podman", "nerdctl") and "run" in texts[place + 1 : place + 3]:
            host = _with_assignments(before, environment)[1]
            found = _docker_run(line, texts.index("run", place) + 1, host, follow)
        elif re.fullmatch("(?:ba|da|z|a)?sh", name) and (script := _script_among(texts[place : place + 9])):
            kept, variables = _with_assignments(before, environment)
            shell = (*kept, *line[place : place + script])
            found = follow(line[place + script], variables, line[place + script + 2 :], name)
            found = [each if each.container else _inside(shell, each) for each in found]
            lost = _ENGINE_FLAG.search(" ".join(texts[place + script + 1 :]))
            if lost and not re.search(r"\$\{?[@*\d]", texts[place + script]):
                unread = Unread(lost[0], f"{name} -c never passes {lost[0]}, which follows its script")
                found = [each.doubting(unread) for each in found]
        elif length := _launcher_length(names[place : place + 2]):
            if {"--help", "-h", "[options]"} & {text.partition("=")[0] for text in texts[place:]}:
                return []
            kept, variables = _with_assignments(before, environment)
            engine, launcher = engine_named_in(name), (*kept, *line[place : place + length])
            found = [ParsedCommand(engine, line[place + length :], launcher, variables)]
            if name.startswith(("dynamo", "sglang_router")):  # They have flags of their own.
                found = [replace(found[0], form="keywords")]
            if ("." in name) != (texts[place - 1 : place] == ["-m"]):
                found = [found[0].doubting(Unread(name, f"Python may not start {name} in that way", False))]
        elif LAUNCHER.search(line[place].start) and re.search(r"\s--?[a-z]", texts[place]):
            inherited = _with_assignments(before, environment)[1]
            found = [_inside(before, each) for each in follow(line[place], inherited, (), "bash")]
            is_plain = False
        else:
            continue
        if not is_plain:
            unread = Unread(program, f"what {program} does with the command is not known", False)
            found = [each.doubting(unread) for each in found]
        if found:
            return [each.doubting(*_wrapper_doubts(before)) for each in found]
        break
    text = " ".join(texts)
    is_misspelt = names[0] in ("vllm", "sglang") and not {*texts[1:2]} <= {*_STARTS_NO_SERVER}
    if is_misspelt or LAUNCHER.match(texts[0]):
        return [
            unread_launch(text, f"{' '.join(texts[:2]).partition(' -')[0][:40]!r} is no command that we know")
        ]
    if _ENGINE_FLAG.search(text) or (texts[1:2] == ["serve"] and not line[0].known):
        return [unread_launch(text, f"what {program} does with an engine's flags is not known", program)]
    return []


def _launcher_length(names: Sequence[str]) -> int:
    """Count the words that name an engine's program. A word with a blank in it names none."""
    lengths = (length for length in (1, 2) if LAUNCHER.fullmatch(" ".join(names[:length])))
    return 0 if " " in names[0] else next(lengths, 0)


def _inside(shell: Words, command: ParsedCommand) -> ParsedCommand:
    return replace(command, shell=shell, tail_inside=command.tail, tail=())


def _wrapper_doubts(wrappers: Words) -> Iterator[Unread]:
    texts = [word.text for word in wrappers]
    if {"apptainer", "singularity"} & {*texts} and not {"--nv", "--nvccli"} & {*texts}:
        yield Unread("--nv", "its container is not given the GPUs with --nv", False)
    # Any other wrapper takes NAME=value for the program to run.
    if {"env", "sudo", "time", "ssh", "-e", "--env"}.isdisjoint(text.rpartition("/")[2] for text in texts):
        for name, _ in filter(None, map(assignment, wrappers)):
            yield Unread(
                name, f"{name[:60]} is set after {wrappers[0].text[:60]}, which takes no variables", False
            )


def _script_among(arguments: Sequence[str]) -> int:
    """The script is the first word after a shell's -c that is no option. Without a -c, the place is 0."""
    has_flag = False
    for place, text in enumerate(arguments):
        if has_flag and not text.startswith("-"):
            return place
        has_flag |= bool(re.fullmatch(r"-[a-z]*c[a-z]*", text))
    return 0


def _with_assignments(wrappers: Words, environment: Mapping[str, Word]) -> tuple[Words, dict[str, Word]]:
    """`env` and `sudo` take variables among their arguments. Those of `sudo` stay, so that they still arrive."""
    texts = [word.text for word in wrappers]
    unset = {name for flag, name in pairwise(texts) if flag == "-u"}
    unset |= {*environment} if clears_variables(wrappers) else set()
    variables = {name: value for name, value in environment.items() if name not in unset}
    variables.update(filter(None, map(assignment, wrappers)))
    must_stay = {"sudo", "-e", "--env", "-i"}.intersection(texts)
    return tuple(word for word in wrappers if must_stay or not assignment(word)), variables


def _docker_run(
    line: Words, start: int, host: Mapping[str, Word], follow: FollowScript
) -> list[ParsedCommand]:
    options, variables, place = [], {}, start
    while place < len(line) and line[place].text.startswith("-"):
        option = line[place : place + (1 if _SWITCHES.fullmatch(line[place].text) else 2)]
        place += len(option)
        flag, value = flag_and_value(option)
        if flag in ("-e", "--env"):
            name, setting = assignment(value) or (value.text, host.get(value.text, Word.variable(value.text)))
            variables[name] = setting
        else:
            options.append(option)
    if place >= len(line):
        return []
    image, command, pairs = line[place], line[place + 1 :], list(map(flag_and_value, options))
    if not image.known and any(OFFICIAL_IMAGE.fullmatch(word.text) for word in command):
        return [unread_launch(image.text, f"the container's options, {image.text[:60]}, are not known")]
    entrypoint = next(((value,) * bool(value.text) for flag, value in pairs if flag == "--entrypoint"), None)
    container = Container(line[:start], tuple(options), image, bool(entrypoint))
    found = in_container(image.text, entrypoint, command, variables, pairs, follow)
    doubts = [
        unread_variables(flag, flag if value.runs_a_command else value.text)
        for flag, value in pairs
        if flag == "--env-file"
    ]
    strays = (flag for flag, _ in pairs if _ENGINE_FLAG.match(flag))
    doubts += [
        Unread(flag, f"{flag} stands before the image, where the container's options do") for flag in strays
    ]
    return [replace(each, container=container).doubting(*doubts) for each in found]


def flag_and_value(option: Words) -> tuple[str, Word]:
    if len(option) == 1 and (attached := re.match(r"(--[\w-]+)=|(-[evp])=?(?=.)", option[0].text)):
        return attached[1] or attached[2], option[0].after(attached.end())
    return option[0].text, option[-1]


def container_options(command: ParsedCommand) -> dict[str, str]:
    options = map(flag_and_value, command.container.options if command.container else ())
    return {flag: value.text for flag, value in options}


def in_container(
    image: str,
    entrypoint: Words | None,
    command: Words,
    variables: Mapping[str, Word],
    options: Options,
    follow: FollowScript,
) -> list[ParsedCommand]:
    """An `entrypoint` of None leaves the image its own, which in vLLM's image is `vllm serve`."""
    official, line = OFFICIAL_IMAGE.fullmatch(image), (*(entrypoint or ()), *command)
    text = " ".join(word.text for word in line)
    if entrypoint is None and official and official["vllm"]:
        found = [ParsedCommand("vllm", command, variables=variables)] if text != "--help" else []
    elif re.match(r"-|[\w.-]*/\S*(?<!\.sh)(?<!\.py) -", text) and not LAUNCHER.search(text):
        # It starts with a flag or a model, so the image has a program of its own, which we do not know.
        unread = Unread(image, f"what {image[:80] or 'the container'} starts is not known", False)
        own = ParsedCommand(engine_named_in(text), line, (), variables, "keywords", unread=(unread,))
        is_engine = _ENGINE_FLAG.search(text) or ("--model" in text and re.search("vllm|sglang", image))
        found = [own] if is_engine else []
    else:
        found = commands_in(line, variables, follow) if line and line[0].text not in ONLY_MENTIONS else []
    volumes = (value.text.split(":") for flag, value in options if flag in ("-v", "--volume"))
    mounts = {parts[1]: parts[0] for parts in volumes if len(parts) > 1}
    gpus, doubts = _gpus(options, variables)
    return [replace(each, image=image, gpus=gpus, mounts=mounts).doubting(*doubts) for each in found]


def _gpus(options: Options, variables: Mapping[str, Word]) -> tuple[tuple[str, ...] | None, list[Unread]]:
    asked = [value for flag, value in options if flag == "--gpus"]
    named = [value.after(len(CDI_GPU)) for _, value in options if value.text.startswith(CDI_GPU)]
    if not (asked or named) and "NVIDIA_VISIBLE_DEVICES" in variables:
        named = [variables["NVIDIA_VISIBLE_DEVICES"]]
    if unresolved := [word.text for word in (*asked, *named) if not word.known]:
        return None, [Unread("--gpus", f"the container's GPUs, {unresolved[0][:60]}, are not known", False)]
    groups = [word.text.split(",") for word in named]
    for field in (field for word in asked for field in next(csv.reader([" ".join(word.text.split())]), [])):
        key, _, value = field.rpartition("=")
        if key == "device":
            groups.append(value.split(","))
        elif key in ("", "count"):
            groups.append(first_gpus(value) if re.fullmatch("[0-9]{1,4}", value) else ["all"])
    devices = tuple(dict.fromkeys(name for group in groups for name in group))
    return (devices if groups and "all" not in devices else None), []
