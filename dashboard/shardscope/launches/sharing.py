"""Servers of one text that run at once, and so compete for a GPU's memory or for a port."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from shardscope.engines.engine import ENGINE_RULES
from shardscope.launches.expansion import Budget
from shardscope.launches.parsed import DEVICES, SHARED_GPU, ParsedCommand, Unread, first_gpus
from shardscope.launches.programs import container_options
from shardscope.launches.words import ProcessId, Words, joined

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

    def after(self, line: Words, launches: Sequence[ParsedCommand], budget: Budget) -> "RunningServers":
        """Return what still runs after a command. Unless it names containers, it may end more than it surely does."""
        line = line[line[0].text == "sudo" and len(line) > 1 :]
        program, *rest = [word.text for word in line]
        if (
            not _MAY_END.search(" ".join([program, *rest]))
            or program == "echo"
            or (program == "kill" and "-0" in rest)
        ):
            return self
        running = {place: launches[place] for place in self.surely | self.perhaps if place < len(launches)}
        if (
            program in ("docker", "podman")
            and "compose" not in rest[:1]
            and {"stop", "kill", "rm"} & {*rest[:2]}
        ):
            names = set(rest)
            left = self.without(
                frozenset(
                    at for at, each in running.items() if container_options(each).get("--name") in names
                )
            )
            return left if all(word.known for word in line) else left.or_else(RunningServers())
        processes = {place: each for place, each in running.items() if not each.container}
        return self.without(frozenset(_surely_ended(line, processes, budget))).or_else(RunningServers())


def _surely_ended(line: Words, servers: Mapping[int, ParsedCommand], budget: Budget) -> Iterable[int]:
    """Return the places of the servers that a command names by their process, command line or port."""
    program, *rest = [word.text for word in line]
    options = {text for text in rest if text.startswith("-")} - _ENDING_SIGNALS
    names = {text for text in rest if not text.startswith("-")}
    if program == "wait" and not rest:
        return servers
    if program in ("kill", "wait") and not options:
        ids = (word.parts[0] for word in line if len(word.parts) == 1)
        named = {each.place for each in ids if isinstance(each, ProcessId)}
        return (place for place in named & servers.keys() if not servers[place].shell)
    if program not in ("pkill", "killall", "fuser"):
        return ()
    budget.spend(sum(len(each.launcher) + len(each.arguments) for each in servers.values()))
    return (place for place, each in servers.items() if _is_matched(each, program, options, names))


def _is_matched(server: ParsedCommand, program: str, options: set[str], names: set[str]) -> bool:
    if program == "fuser":
        address = _address(server)
        return options == {"-k"} and bool(address and f"{address[1]}/tcp" in names)
    if program == "pkill" and options == {"-f"} and len(names) == 1:
        return min(names) in " ".join(["python", *(word.text for word in server.launcher + server.arguments)])
    return not options and any(word.text.rpartition("/")[2] in names for word in server.launcher)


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
