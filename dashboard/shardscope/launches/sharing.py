"""Servers of one text that run at once, and so compete for a GPU's memory or for a port."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from shardscope.engines.engine import ENGINE_RULES
from shardscope.launches.parsed import DEVICES, SHARED_GPU, ParsedCommand, Unread, first_gpus
from shardscope.launches.programs import container_options
from shardscope.launches.words import ProcessId, Word, Words, joined

_LEAST_DEFAULT_FRACTION = 0.8
_MAY_END = re.compile(
    r"^(?:wait|fuser|(?:docker|podman)(?: container)? rm)(?: |$)|\b(?:p?kill|killall|stop|down|scancel)\b|\.sh\b"
)
_ENDING_SIGNALS = {
    f"-{name}" for name in ("2", "9", "15", "INT", "KILL", "TERM", "SIGINT", "SIGKILL", "SIGTERM")
}


class RunningServers(NamedTuple):
    """At some point of a script, the launches at these places in it are surely running, and these perhaps."""

    surely: frozenset[int] = frozenset()
    perhaps: frozenset[int] = frozenset()

    def with_started(self, places: Iterable[int]) -> "RunningServers":
        return RunningServers(self.surely.union(places), self.perhaps)

    def without(self, places: frozenset[int]) -> "RunningServers":
        return RunningServers(self.surely - places, self.perhaps - places)

    def or_else(self, other: "RunningServers") -> "RunningServers":
        return RunningServers(
            self.surely & other.surely, self.perhaps | other.perhaps | (self.surely ^ other.surely)
        )

    def joined_by(self, command: ParsedCommand, place: int) -> tuple[ParsedCommand, "RunningServers"]:
        """The command learns what runs beside it on its machine. A detached container then runs too."""
        if not re.search(r"\b(?:ssh|srun|sbatch|kubectl)\b", joined((*command.shell, *command.launcher))):
            command = replace(
                command,
                beside=(*command.beside, *(place - each for each in self.surely)),
                perhaps_beside=(*command.perhaps_beside, *(place - each for each in self.perhaps)),
            )
        is_detached = any(re.fullmatch(r"-[it]*d[it]*|--detach", flag) for flag in container_options(command))
        return command, self.with_started([place] if is_detached else [])

    def after(self, line: Words, launches: Sequence[ParsedCommand]) -> "RunningServers":
        """Return what still runs after a command. One that names no server of the script may end any."""
        program, *given = line[line[0].text == "sudo" and len(line) > 1 :]
        texts = [word.text for word in (program, *given)]
        if not _MAY_END.search(" ".join(texts)) or texts[0] == "echo" or "-0" in texts:
            return self
        running = {place: launches[place] for place in self.surely | self.perhaps if place < len(launches)}
        ended = frozenset(place for place, each in running.items() if _ends(texts[0], given, each, place))
        names_containers = _stops_containers(texts) and all(word.known for word in given)
        left = self.without(ended)
        return left if names_containers else left.or_else(RunningServers())


def _stops_containers(texts: Sequence[str]) -> bool:
    return (
        texts[0] in ("docker", "podman")
        and texts[1:2] != ["compose"]
        and not {"stop", "kill", "rm"}.isdisjoint(texts[1:3])
    )


def _ends(program: str, given: Sequence[Word], server: ParsedCommand, place: int) -> bool:
    """The command surely ends this server, as it names its container, process, command line or port."""
    texts = [word.text for word in given]
    if server.container:
        return _stops_containers([program, *texts]) and container_options(server).get("--name") in texts
    options = {text for text in texts if text.startswith("-")} - _ENDING_SIGNALS
    if program in ("kill", "wait") and not options:
        ids = (word.parts[0] for word in given if len(word.parts) == 1)
        is_named = any(isinstance(each, ProcessId) and each.place == place for each in ids)
        return (is_named and not server.shell) or (program == "wait" and not given)
    names = [text for text in texts if not text.startswith("-")]
    if program == "pkill" and options == {"-f"} and len(names) == 1:
        return names[0] in " ".join(["python", *(word.text for word in server.launcher + server.arguments)])
    if program in ("pkill", "killall") and not options:
        return any(word.text.rpartition("/")[2] in names for word in server.launcher)
    address = _address(server)
    return program == "fuser" and options == {"-k"} and bool(address and f"{address[1]}/tcp" in names)


class _Claim(NamedTuple):
    """A server takes between `least` and `most` of the memory of each of these GPUs, and listens on `address`."""

    devices: Sequence[str]
    least: float
    most: float
    address: tuple[str, int] | None


def with_claims(commands: Sequence[ParsedCommand]) -> list[ParsedCommand]:
    """Each command learns what the others surely take of its GPUs, and gets a doubt where that is not sure."""
    claims, found = list(map(_claim, commands)), []
    are_together = any(command.beside or command.perhaps_beside for command in commands)
    given = (gpu for command in commands for gpu in command.devices or ())
    named = list(dict.fromkeys(given))[:64] if are_together else []
    for place, (command, own) in enumerate(zip(commands, claims, strict=True)):
        sure, unsure = (
            [claims[place - distance] for distance in distances if 0 <= place - distance < len(claims)]
            for distances in (command.beside, command.perhaps_beside)
        )
        surely_used = own.devices if own.least else ()
        least = max((sum(c.least for c in sure if gpu in c.devices) for gpu in surely_used), default=0)
        most = max((sum(c.most for c in sure + unsure if gpu in c.devices) for gpu in own.devices), default=0)
        is_repeated = 0 in command.perhaps_beside and own.devices
        if is_repeated or (most > least and most + own.most > 1.001):
            command = command.doubting(SHARED_GPU)
        if own.address and (why := _port_problem(own.address, sure + unsure)):
            command = command.doubting(
                Unread("--port", f"it listens on port {own.address[1]}, and {why}", False)
            )
        others_gpus = tuple(gpu for gpu in named if gpu not in (command.devices or ()))
        found.append(replace(command, beside=(), perhaps_beside=(), claimed=least, others_gpus=others_gpus))
    return found


def _port_problem(address: tuple[str, int], others: Sequence[_Claim]) -> str:
    if not 0 < address[1] < 2**16:
        return "there is no such port"
    return "another server listens there" if any(other.address == address for other in others) else ""


def _address(command: ParsedCommand) -> tuple[str, int] | None:
    """Return the address that a server listens on, if it is known and is the host's own."""
    given, settings = command.given(command.release), command.settings(command.release)
    if command.image or command.form != "command" or given.keys() & {"uds", "headless", "node_rank"}:
        return None
    port = settings.get("port", None if "port" in given else ENGINE_RULES[command.engine].port)
    return (str(settings.get("host")), port) if type(port) is int and port else None


def _claim(command: ParsedCommand) -> _Claim:
    """A server surely uses the first of the GPUs that it sees, as many as its TP size on one node."""
    settings, shown = command.settings(command.release), command.variables.get(DEVICES)
    is_placed_otherwise = settings.keys() & {"nnodes", "data_parallel_rank", "device_ids"}
    if not command.arguments or is_placed_otherwise or (shown and not shown.known):
        return _Claim((), 0, 0, _address(command))
    size = settings.get("tensor_parallel_size") or settings.get("tp_size") or 1
    devices = (command.devices or first_gpus("64"))[settings.get("base_gpu_id", 0) :][:size]
    fraction = settings.get("gpu_memory_utilization") or settings.get("mem_fraction_static")
    least = 0 if command.unread else fraction or _LEAST_DEFAULT_FRACTION  # A doubt may put it on other GPUs.
    return _Claim(devices, least, fraction or 1, _address(command))
