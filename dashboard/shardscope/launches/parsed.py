"""One process that starts an engine, as someone wrote it. It becomes text again only in `script`."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import PurePosixPath
from typing import Any, Literal

from shardscope.engines.releases import Release, parse_release
from shardscope.launches.parsers import Argument, arguments_in, settings_of
from shardscope.launches.secrets import hidden_variables, hidden_words
from shardscope.launches.words import Word, Words, assignment, joined

DEVICES = "CUDA_VISIBLE_DEVICES"
PROGRAMS = {"vllm": ("vllm", "serve"), "sglang": ("python", "-m", "sglang.launch_server")}
LAUNCHER = re.compile(
    r"(?:vllm|sglang)[ \t]+serve(?![\w:])|vllm\.entrypoints\.(?:(?:openai\.)?api_server|cli\.main serve)(?![\w.:\]])"
    r"|sglang(?:_router)?\.launch_server(?![\w.:\]])|dynamo\.(?:vllm|sglang)(?![\w.:\]])"
)
OFFICIAL_IMAGE = re.compile(
    r"(?P<name>(?:.*/)?(?:(?P<vllm>vllm-openai)|lmsysorg/sglang))(?::(?P<tag>[^@]*))?(?:@.*)?"
)


@dataclass(frozen=True, slots=True)
class Unread:
    """An unread part of a text was not understood, and could change the outcome."""

    name: str
    """`--allow` waives it by this name."""
    message: str
    changes_weights: bool = True
    """If the part could change which weights a rank holds, a refusal by our rules may not hold either."""


SHARED_GPU = Unread("shared", "another server may be on the same GPU, and what it leaves is not known", False)


@dataclass(frozen=True)
class Container:
    runner: Words
    """The runner's words end in `run`, as `sudo docker run` does."""
    options: tuple[Words, ...]
    """Each is a flag with its value. The variables are not among them."""
    image: Word
    has_entrypoint: bool = False
    """An option names the program, so the words after the image leave it out."""


@dataclass(frozen=True)
class ParsedCommand:
    engine: str
    arguments: Words
    launcher: Words = ()
    """The launcher is the program, after any wrapper such as nohup. An image's entry point needs none."""
    variables: Mapping[str, Word] = field(default_factory=dict)
    """The engine sees these in its environment."""
    form: Literal["command", "manifest", "keywords", "log"] = "command"
    """Only a command's and a manifest's arguments go through the engine's parser as they are."""
    container: Container | None = None
    shell: Words = ()
    """A shell, such as `bash -c`, takes the rest as one script."""
    setup: tuple[Words, ...] = ()
    """That script runs these commands first."""
    set_inside: tuple[str, ...] = ()
    """That script sets these of the variables."""
    tail_inside: Words = ()
    """That script redirects the engine's output so."""
    tail: Words = ()
    """The tail holds the redirections."""
    image: str = ""
    gpus: tuple[str, ...] | None = None
    """Its container or Slurm job is given these. None means all, or that nothing says."""
    mounts: Mapping[str, str] = field(default_factory=dict)
    """For a path in the container, this has the host's."""
    node: str = ""
    """A comment such as `# Node 1` stands above it."""
    beside: tuple[int, ...] = ()
    """The commands so many places earlier in the text are still running on the same machine."""
    perhaps_beside: tuple[int, ...] = ()
    """These may be. A distance of 0 is its own copy from an earlier round of a loop."""
    claimed: float = 0
    """The commands beside it claim this part of the memory of one of its GPUs."""
    others_gpus: tuple[str, ...] = ()
    """Other servers of the text are given these, so a fix takes them last."""
    manifest_needs: Mapping[str, str] = field(default_factory=dict)
    """A launch from a manifest comes back as a command, so a comment says what else has to change there."""
    unread: tuple[Unread, ...] = ()
    remarks: tuple[str, ...] = ()

    @property
    def version(self) -> str:
        """The tag of an engine's own image gives the release."""
        image = OFFICIAL_IMAGE.fullmatch(self.image)
        version = re.match(r"v(\d{1,4}\.\d{1,4}\.\d{1,4})(?!\d)", image["tag"] or "") if image else None
        return version[1] if version else ""

    @property
    def release(self) -> Release:
        """The image's release, or else the usual one, reads the command until the caller has named another."""
        return parse_release(f"{self.engine} {self.version}")

    @property
    def devices(self) -> tuple[str, ...] | None:
        """The engine sees these of the host's GPUs. None means that nothing known limits it."""
        shown = self.variables.get(DEVICES)
        if shown is None or not shown.known:
            return self.gpus
        names = tuple(dict.fromkeys(re.findall(r"(?<![\w-])\w[^,\s]*", shown.text)))
        if self.gpus is None:
            return names
        own = {str(place): gpu for place, gpu in enumerate(self.gpus)}
        return tuple(own.get(name, name) for name in names if name in own or not name.isdecimal())

    @property
    def holder(self) -> str:
        return "job" if self.form == "command" and not self.image else "container"

    @property
    def is_read_whole(self) -> bool:
        """No doubt concerns its arguments, though some may concern what surrounds it."""
        return not any(each.changes_weights for each in self.unread)

    @property
    def suspect(self) -> str:
        """This program was given an engine's flags, and nothing more is known of it."""
        return self.unread[0].name if self.unread and not self.arguments else ""

    def parsed(self, release: Release) -> tuple[Argument, ...]:
        return arguments_in(self.arguments, release)

    def given(self, release: Release) -> dict[str, Argument]:
        """Each setting, or flag that has none, maps to its last argument, whether its value is known or not."""
        return {each.setting or each.name: each for each in self.parsed(release)}

    def settings(self, release: Release) -> dict[str, Any]:
        return settings_of(self.parsed(release))

    def host_path(self, name: str) -> str:
        """A path in a container is traced to the host's."""
        path = PurePosixPath(name)
        for inside, host in self.mounts.items():
            if path.is_relative_to(inside) and "/" in host:
                return str(host / path.relative_to(inside))
        return name

    def is_on(self, variable: str) -> bool:
        return variable in self.variables and self.variables[variable].text.lower() in ("1", "true")

    def doubting(self, *unread: Unread) -> "ParsedCommand":
        return replace(self, unread=self.unread + unread)

    def without_shell(self) -> "ParsedCommand":
        """A launch from a manifest or a Dockerfile is printed as a plain command."""
        return replace(self, shell=(), setup=(), set_inside=(), tail_inside=())

    def without_secrets(self) -> "ParsedCommand":
        arguments, container = hidden_words(self.arguments), self.container
        hidden = {word.text for word in set(self.arguments) - set(arguments)}
        hidden |= {text.partition("=")[2] for text in hidden if text.startswith("-")} - {""}
        # A variable may have supplied a key under a name that does not look like one.
        suppliers = {
            name: Word.variable(name) for name, value in self.variables.items() if value.text in hidden
        }
        variables = hidden_variables({**self.variables, **suppliers})
        setup = tuple(map(hidden_words, self.setup))
        if self.shell:  # The inner shell has to be handed the variables that now stand for secrets.
            before = {word for line in (self.arguments, *self.setup) for word in line}
            new = (word for line in (arguments, *setup) for word in line if word not in before)
            names = (part.variable for word in new for part in word.unresolved)
            variables |= {name: Word.variable(name) for name in names}
        if container:
            options = tuple(map(hidden_words, container.options))
            container = replace(container, runner=hidden_words(container.runner), options=options)
        return replace(
            self,
            arguments=arguments,
            launcher=hidden_words(self.launcher),
            variables=variables,
            container=container,
            shell=hidden_words(self.shell),
            setup=setup,
            tail_inside=hidden_words(self.tail_inside),
            tail=hidden_words(self.tail),
        )

    def _with_variables(self, line: list[str], settings: Mapping[str, str]) -> list[str]:
        """Put the variables where they reach the engine: in front, unless a wrapper would drop them."""
        if settings and not self.shell and clears_variables(self.launcher):
            if ("env", "-i") in pairwise(line):
                place = line.index("-i") + 1
                return [*line[:place], *settings.values(), *line[place:]]
            if "sudo" in line:
                place = line.index("sudo") + 1
                return [
                    *settings.values(),
                    *line[:place],
                    f"--preserve-env={','.join(settings)}",
                    *line[place:],
                ]
        return [*settings.values(), *line]

    def __str__(self) -> str:
        settings = {name: f"{name}={value.quoted}" for name, value in self.variables.items()}

        def printed(line: Words) -> list[str]:
            """A variable that a wrapper such as sudo hands on is printed in its place."""
            pairs = ((word, assignment(word)) for word in line)
            return [settings.pop(pair[0], "") if pair else word.quoted for word, pair in pairs]

        launcher = printed(self.launcher) or ([] if self.container else list(PROGRAMS[self.engine]))
        line = [*launcher, joined(self.arguments)]
        if self.shell:
            names: Sequence[str] = list(settings) if clears_variables(self.shell) else self.set_inside
            inside = [settings.pop(name) for name in names if name in settings and name.isidentifier()]
            last = " ".join([*line, joined(self.tail_inside)]).strip()
            steps = [*(f"export {each}" for each in inside), *map(joined, self.setup), last]
            line = [*printed(self.shell), shlex.quote(" && ".join(steps))]
        if container := self.container:
            options = [*map(joined, container.options), *(f"-e {each}" for each in settings.values())]
            command = line[1:] if container.has_entrypoint else line
            line = [joined(container.runner), *options, container.image.quoted, *command]
        else:
            line = self._with_variables(
                line, {name: each for name, each in settings.items() if name.isidentifier()}
            )
        return " ".join(filter(None, [*line, joined(self.tail)]))


Commands = tuple[ParsedCommand, ...]
"""One launch has several commands if it is started on other GPUs or nodes too."""


def clears_variables(wrappers: Words) -> bool:
    """A program behind such wrappers gets none of the shell's variables."""
    texts = [word.text for word in wrappers]
    if "sudo" in texts and not any(re.match("-[a-zA-Z]*E|--preserve-env", text) for text in texts):
        return True
    return ("env", "-i") in pairwise(texts) or bool({"ssh", "docker", "podman", "kubectl"} & {*texts})


def first_gpus(count: str) -> list[str]:
    return list(map(str, range(int(count))))


def unread_variables(name: str, source: str) -> Unread:
    """Variables can hide GPUs and choose kernels, so a launch that gets unseen ones has no sure outcome."""
    return Unread(name, f"the variables that {source[:100]} sets are not known", False)


def script(commands: Sequence[ParsedCommand]) -> str:
    """All but the last command on each node run in the background."""
    needs = commands[0].manifest_needs.items()
    lines = [" ".join(f"# In the manifest, set the {what} to {to}.".split()) for what, to in needs]
    nodes = dict.fromkeys(command.node for command in commands)
    for node in nodes:
        *earlier, last = (str(command) for command in commands if command.node == node)
        lines += [node] if node and len(nodes) > 1 else []
        lines += [*(f"{line.removesuffix(' &')} &" for line in earlier), last]
    return "\n".join(lines)
