"""The launches in YAML: Compose, Kubernetes, KServe, llm-d, Ray Serve and `--config` files."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import yaml

from shardscope.core.errors import ShardscopeError
from shardscope.launches.bash import Script
from shardscope.launches.expansion import Budget
from shardscope.launches.interpolation import as_compose, as_kubernetes, split
from shardscope.launches.keywords import arguments_from
from shardscope.launches.parsed import LAUNCHER, ParsedCommand, Unread, first_gpus, unread_variables
from shardscope.launches.programs import (
    CDI_GPU,
    MENTION,
    Options,
    engine_named_in,
    in_container,
    unread_launch,
)
from shardscope.launches.secrets import hidden_variables
from shardscope.launches.words import ANY_ARGUMENTS, Word, Words, words

MAX_VALUES = 50_000
MAX_CHARACTERS = 2**21
MAX_DEPTH = 64

_SIZE_KEY = re.compile(r"(?i)tensor[-_]?parallel(?:ism|[-_]?size)?|tp[-_]size|vllm_?config|extra_?args")
_CONFIG_KEYS = re.compile(r"model(?:[-_]path)?|tensor[-_]parallel[-_]size|tp(?:[-_]size)?")
_SIZES = {
    **dict.fromkeys(("tensor", "tensorParallelSize"), "tensor_parallel_size"),
    "pipelineParallelSize": "pipeline_parallel_size",
    "data": "data_parallel_size",
    "dataLocal": "data_parallel_size_local",
}
"""llm-d's chart and KServe's controller add a flag for each of these keys."""
_OPEN = {"*": Word.variable("*")}
"""Among the variables of a container, this says that any other may be set too."""
_KSERVE_FLAGS = {"--model_id": "--model", "--model_name": "--served-model-name"}


class NotYaml(ShardscopeError):
    pass


class _Loader(yaml.SafeLoader):
    pass


# A tag of some tool's own, such as !reset or !Ref, stands for a value that only that tool knows.
_Loader.add_multi_constructor("", lambda loader, tag, node: "{{ tagged }}")


def documents_in(text: str) -> list[Any]:
    """Aliases can make a short file a huge tree, so its size is counted before it is built."""
    found: list[Any] = []
    values = characters = 0
    try:
        loader = _Loader(text)
        while loader.check_node():
            node: Any = loader.get_node()
            for each in _nodes(node, 0):
                values, characters = values + 1, characters + len(each.value)
                if values > MAX_VALUES or characters > MAX_CHARACTERS:
                    limit = f"{MAX_VALUES:,} values or {MAX_CHARACTERS:,} characters"
                    raise ShardscopeError(f"With its aliases, the YAML is past the limit of {limit}.")
            found.append(loader.construct_document(node))
    except ShardscopeError:
        raise
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        raise NotYaml(f"The YAML cannot be read{f' at line {mark.line + 1}' if mark else ''}.") from None
    except (RecursionError, ValueError, OverflowError):
        raise NotYaml("The YAML is nested too deeply, or holds a value that cannot be read.") from None
    return found


def _nodes(node: yaml.Node, depth: int) -> Iterator[yaml.Node]:
    if depth > MAX_DEPTH:
        raise ShardscopeError(f"The YAML is nested deeper than the limit of {MAX_DEPTH} levels.")
    keys = [key.value for key, _ in node.value] if isinstance(node, yaml.MappingNode) else []
    named = [key for key in keys if isinstance(key, str) and key != "<<"]
    if len(set(named)) < len(named):  # Tools differ in which of the two they take, if either.
        raise NotYaml(f"The YAML has a key twice in the mapping at line {node.start_mark.line + 1}.")
    yield node
    for item in () if isinstance(node, yaml.ScalarNode) else node.value:
        for child in item if isinstance(item, tuple) else [item]:
            yield from _nodes(child, depth + 1)


def _section(node: Any, *keys: str) -> dict[Any, Any]:
    for key in keys:
        node = node.get(key) if isinstance(node, dict) else None
    return node if isinstance(node, dict) else {}


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _text(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else "" if value is None else str(value)


def is_config_file(document: Any) -> bool:
    scalars = {str(key) for key, value in _section(document).items() if isinstance(value, str | int)}
    named = [key for key in scalars if _CONFIG_KEYS.fullmatch(key)]
    if named == ["model"] and "/" not in str(document["model"]):
        return False
    is_flat = all(re.fullmatch(r"[a-z][a-z0-9_.-]*", str(key)) for key in _section(document))
    return bool(named) and is_flat and scalars.isdisjoint(["image", "command"])


def config_command(document: Mapping[str, Any]) -> ParsedCommand:
    engine = engine_named_in(" ".join(map(str, document)))
    return ParsedCommand(engine, config_arguments(engine, document), form="manifest")


def config_arguments(engine: str, document: Mapping[str, Any]) -> Words:
    """vLLM hands an empty value to its parser as the word None."""
    empty = "None" if engine == "vllm" else None
    return arguments_from(engine, {key: empty if value is None else value for key, value in document.items()})


def _replicas(service: dict[Any, Any]) -> str:
    return _text(_section(service, "deploy").get("replicas", service.get("scale", 1)))


@dataclass
class Manifests:
    budget: Budget
    dotenv: Mapping[str, Word]
    """A .env file beside the text sets these variables, whose values are not read."""
    files: dict[str, list[str]] = field(default_factory=dict)
    """The text's ConfigMaps hold these files, by name."""
    has_vllm_service: bool = False
    """Kubernetes gives the pods beside a Service variables that are named for it."""

    def all_launches(self, documents: list[Any]) -> list[ParsedCommand]:
        services = (each for each in documents if _section(each).get("kind") == "Service")
        self.has_vllm_service = any(_section(each, "metadata").get("name") == "vllm" for each in services)
        return list(self.launches(documents))

    def launches(self, node: Any) -> Iterator[ParsedCommand]:
        if isinstance(node, str) and MENTION.search(node):
            yield from self._launches("", words("bash", "-c", node, "-"), (ANY_ARGUMENTS,), _OPEN)
        elif isinstance(node, list):
            if LAUNCHER.search(" ".join(each for each in node if isinstance(each, str) and " " not in each)):
                yield unread_launch(str(node), "a list of its words stands where no container is known")
            for item in node:
                yield from self.launches(item)
        elif isinstance(node, dict):
            yield from self._mapping(node)

    def _mapping(self, node: dict[Any, Any]) -> Iterator[ParsedCommand]:
        services = [_section(each) for each in _section(node, "services").values()]
        if any(each.keys() & {"image", "build", "extends"} for each in services):
            yield from self._compose(services)
            if "include" in node:
                yield unread_launch("", "the files that it includes are not read", "include")
        elif "image" in node and "args" not in node and isinstance(node.get("command"), str):
            yield from self._compose([node])
        elif containers := _list(node.get("containers")):
            pod = replace(self, has_vllm_service=False) if node.get("enableServiceLinks") is False else self
            yield from (each for container in containers for each in pod._container(_section(container)))
            yield from self.launches({key: child for key, child in node.items() if key != "containers"})
        elif "run" in node and (asked := _section(node, "resources").get("accelerators")):
            count = re.fullmatch(r"[\w-]+:([0-9]{1,3})", _text(asked))
            doubts = (
                [] if count else [Unread("accelerators", "how many GPUs the task gets is not known", False)]
            )
            for each in self.launches(node["run"]):
                yield replace(each, gpus=tuple(first_gpus(count[1])) if count else None).doubting(*doubts)
        elif "modelArtifacts" in node:
            yield from self._llmd(node)
        elif _section(node, "predictor", "model"):
            yield from self._kserve(node["predictor"])
        elif isinstance(node.get("engine_kwargs"), dict):
            source = _section(node, "model_loading_config")
            settings = {"model": source.get("model_source") or source.get("model_id")} | node["engine_kwargs"]
            yield self._beside_services(
                ParsedCommand("vllm", arguments_from("vllm", settings), form="keywords")
            )
        elif _list(node.get("command")) or _list(node.get("args")):
            yield from self._container(node)
        elif key := next((key for key in node if _SIZE_KEY.fullmatch(str(key))), None):
            yield unread_launch("", f"what a chart makes of {key} is not known. Render the chart first")
        else:
            for name, content in _section(node, "data").items():
                self.files.setdefault(str(name), []).append(str(content))
            unread = Unread("ConfigMap", "which container runs the ConfigMap's script is not followed", False)
            for key, child in node.items():
                if not re.search("Probe$|^(?:annotations|description|labels)$", str(key)):
                    yield from (each.doubting(*[unread] * (key == "data")) for each in self.launches(child))

    def _launches(
        self,
        image: str,
        entrypoint: Words | None,
        command: Words,
        variables: Mapping[str, Word],
        options: Options = (),
    ) -> Iterator[ParsedCommand]:
        self.budget.spend(len(variables) + len(command))
        follow = Script({}, self.budget).inner
        for each in in_container(image, entrypoint, command, hidden_variables(variables), options, follow):
            own = {name: value for name, value in each.variables.items() if name not in _OPEN}
            form = "manifest" if each.form == "command" else each.form
            yield self._beside_services(replace(each.without_shell(), form=form, variables=own))

    def _beside_services(self, command: ParsedCommand) -> ParsedCommand:
        if not self.has_vllm_service or "VLLM_PORT" in command.variables:
            return command
        why = "a Service named vllm sets VLLM_PORT to an address, which vLLM rejects"
        return command.doubting(Unread("VLLM_PORT", why, False))

    def _compose(self, services: list[dict[Any, Any]]) -> list[ParsedCommand]:
        """A profile's services start only when asked for, and a swarm's are placed on any machine."""
        found: list[ParsedCommand] = []
        earlier: list[tuple[int, set[str]]] = []
        for service in (each for each in services if _replicas(each) != "0"):
            first, profiles = len(found), set(map(_text, _list(service.get("profiles"))))
            is_placed = "placement" in _section(service, "deploy")
            others = (
                []
                if is_placed
                else [(at, own) for at, own in earlier if own & profiles or not (own and profiles)]
            )
            for each in self._service(service):
                sure = tuple(len(found) - at for at, own in others if own == profiles)
                unsure = tuple(len(found) - at for at, own in others if own != profiles)
                found.append(replace(each, beside=sure, perhaps_beside=unsure))
            earlier += [] if is_placed else [(at, profiles) for at in range(first, len(found))]
        return found

    def _service(self, service: dict[Any, Any]) -> Iterator[ParsedCommand]:
        def word(value: Any) -> Word:
            return as_compose(_text(value), self.dotenv)

        def line(value: Any) -> Words:
            return tuple(map(word, value)) if isinstance(value, list) else split(word(value))

        entries = service.get("environment")
        pairs = _section(entries).items() or [(*str(each).split("=", 1), None)[:2] for each in _list(entries)]
        variables = {str(name): word(f"${name}" if value is None else value) for name, value in pairs}
        variables |= _OPEN if "env_file" in service else {}
        options = [("-v", word(each)) for each in _list(service.get("volumes"))]
        options += [("--device", word(each)) for each in _list(service.get("devices"))]
        options += [("--gpus", word(service["gpus"]))] if isinstance(service.get("gpus"), int | str) else []
        reserved = _section(service, "deploy", "resources", "reservations").get("devices")
        unread = [unread_variables("env_file", "its env_file")] if "env_file" in service else []
        if any(
            "capabilities" not in each or {"count", "device_ids"} <= {*each}
            for each in map(_section, _list(reserved))
        ):
            why = "Compose wants a device's capabilities, and either its count or its ids"
            unread.append(Unread("devices", why, False))
        for device in map(_section, _list(service.get("gpus")) or _list(reserved)):
            ids = (_text(each).removeprefix(CDI_GPU) for each in _list(device.get("device_ids")))
            named = [("--device", word(CDI_GPU + each)) for each in ids]
            options += named or [("--gpus", word(device.get("count", "all")))]
        entrypoint = None if service.get("entrypoint") is None else line(service["entrypoint"])
        command = line(service.get("command"))
        unread += [Unread("extends", "what its service extends is not read")] if "extends" in service else []
        if _replicas(service) != "1":
            unread.append(Unread("replicas", "which GPUs the service's replicas get is not known", False))
        for each in self._launches(word(service.get("image")).text, entrypoint, command, variables, options):
            yield each.doubting(*unread)

    def _container(self, node: dict[Any, Any], start: Words | None = None) -> Iterator[ParsedCommand]:
        variables = dict(_OPEN) if "envFrom" in node else {}
        for entry in map(_section, _list(node.get("env"))):
            name, value = _text(entry.get("name")), as_kubernetes(_text(entry.get("value")), variables)
            variables[name] = Word.variable(name) if "valueFrom" in entry else value
        given = [node.get("command") or [], node.get("args") or []]
        command, args = (tuple(as_kubernetes(_text(item), variables) for item in _list(own)) for own in given)
        asked = _section(node, "resources", "requests") | _section(node, "resources", "limits")
        limit = _section(node, "resources", "limits").get("nvidia.com/gpu")
        count = as_kubernetes(_text(asked.get("nvidia.com/gpu")), {})
        options = [("--gpus", count)] if count.parts else []
        others = (str(name) for name in asked if re.fullmatch(r"nvidia\.com/(?:gpu.+|mig.*)", str(name)))
        unread = [
            Unread(name, f"{name[:60]} is no whole GPU, and may be a MIG slice", False) for name in others
        ]
        unread += [unread_variables("envFrom", "envFrom")] if "envFrom" in node else []
        if _text(_section(node, "resources", "requests").get("nvidia.com/gpu")) not in ("", _text(limit)):
            unread.append(
                Unread("requests", "Kubernetes takes a request for GPUs only with an equal limit", False)
            )
        if any(not isinstance(_section(each).get("value") or "", str) for each in _list(node.get("env"))):
            unread.append(Unread("env", "Kubernetes takes a variable's value only as a text", False))
        if not all(isinstance(each, list) and {*map(type, each)} <= {str} for each in given):
            unread.append(Unread("args", "Kubernetes takes a command only as a list of texts", False))
        image = _text(node.get("image"))
        found = list(self._launches(image, start or command or None, args, variables, options))
        scripts = [each for each in given if isinstance(each, str)]
        return (each.doubting(*unread) for each in found or self.launches(scripts))

    def _llmd(self, values: dict[Any, Any]) -> Iterator[ParsedCommand]:
        """For `modelCommand: vllmServe`, the chart starts vLLM with the model and the role's sizes."""
        model = _text(_section(values, "modelArtifacts").get("uri"))
        for role in (_section(values, name) for name in ("decode", "prefill")):
            for container in map(_section, _list(role.get("containers")) if role.get("create", True) else ()):
                if (how := container.get("modelCommand")) == "vllmServe":
                    yield from self._container(container, _served(model, _section(role, "parallelism")))
                elif how:
                    yield unread_launch("", f"what the chart makes of {how!s:.40} is not known")

    def _kserve(self, predictor: dict[Any, Any]) -> Iterator[ParsedCommand]:
        """KServe's Hugging Face runtime hands its arguments on to vLLM, and its workers join by Ray."""
        model, workers = predictor["model"], _section(predictor, "workerSpec")
        if not re.search("(?i)huggingface|vllm|model_id", str(model)):
            return
        pairs = [_text(each).partition("=") for each in _list(model.get("args"))]
        args = [_KSERVE_FLAGS.get(name, name) + sign + value for name, sign, value in pairs]
        is_named = any(each.partition("=")[0] == "--model" for each in args)
        args += ["--distributed-executor-backend=ray"] if workers else []
        start = _served("" if is_named else _text(model.get("storageUri")), workers)
        yield from (replace(each, form="keywords") for each in self._container(model | {"args": args}, start))


def _served(uri: str, sizes: Mapping[Any, Any]) -> Words:
    settings = {_SIZES[key]: size for key, size in sizes.items() if key in _SIZES}
    model = uri.removeprefix("hf://") or None
    return words("vllm", "serve") + arguments_from("vllm", {"model": model, **settings})
