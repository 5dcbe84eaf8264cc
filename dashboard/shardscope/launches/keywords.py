"""Launches given as keywords: a `--config` file, `LLM(...)` in Python, and the settings that an engine logs."""

import ast
import json
import re
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from shardscope.launches.expansion import MAX_COMMAND_LENGTH
from shardscope.launches.flags import CHANGES_WEIGHTS
from shardscope.launches.options import modelled_settings
from shardscope.launches.parsed import ParsedCommand, Unread
from shardscope.launches.parsers import MODEL, RecordedFlag, any_release
from shardscope.launches.programs import engine_named_in, unread_launch
from shardscope.launches.words import Word, Words, words

Constants = Mapping[str, ast.expr]

_CLASSES = re.compile(r"(?:vllm\.(?:\w+\.)*)?(?:LLM|(?:Async)?EngineArgs)|(?:sgl|sglang)\.(?:Engine|Runtime)")
_STARTS_A_SERVER = re.compile(
    r"""(?m)^[^#\n]{0,200}?["'](?:vllm|sglang)(?: serve \S|["'],\s*["']serve|\.launch_server)"""
)
_VARIABLE = re.compile(r"[A-Z][A-Z0-9]*_[A-Z0-9_]+")
_CHOSEN = re.compile(r"(?m)^[^#\n]{0,300}?non-default args: \{")
_EVERYTHING = re.compile(
    r"(?m)^[^#\n]{0,300}?(?:ServerArgs\(|server_args=\{|args: Namespace\(|LLM engine \([^)\n]{0,80}\) with config:)"
)
_NEXT_ENTRY = re.compile(r"\n(?=\(\w+ pid|INFO|WARNING|ERROR|DEBUG|Traceback|```|\[\d{4}-)")
_TOKEN = re.compile(r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+"|[^'"()\[\]{},]+|.""", re.DOTALL)
_IN_A_FULL_LIST = re.compile(
    r"model(?:_path)?|revision|host|port|served_model_name|(?:tool_call|reasoning)_parser|enable_auto_tool_choice"
    r"|dist_init_addr|nnodes|node_rank|quantization|trust_remote_code|enable_(?:eplb|lora|dp_lm_head)"
    r"|enable_dense_mlp_attn_tp|moe_dense_tp_size|ep_num_redundant_experts|disable_shared_experts_fusion"
    f"|max_total_tokens|{CHANGES_WEIGHTS.pattern}"
)
"""A line with every setting also holds what the engine chose itself, so only these and the modelled ones are read."""
_UNSET: tuple[object, ...] = (None, False, "", "auto", "none", "{}", {}, -1, "allgather_reducescatter")


def _flag_for(engine: str, key: str) -> tuple[str, RecordedFlag | None]:
    flags = any_release(engine).flags
    name = "--" + key.replace("_", "-")
    flag = flags.get(name) or next((each for each in flags.values() if each.dest == key), None)
    return name if name in flags or not flag else flag.names[0], flag


def arguments_from(engine: str, settings: Mapping[str, Any]) -> Words:
    """Settings are spelled as flags, as the engines do with a `--config` file. The model comes first."""
    found: list[Word] = []
    for key, value in settings.items():
        name, flag = _flag_for(engine, str(key))
        if value is None or value == []:
            continue
        if isinstance(value, bool) and (flag is None or flag.nargs in (0, "?")):
            off = flag.off[:1] if flag and flag.default is not False else ()
            found += words(name) if value else words(*off)
            continue
        if isinstance(value, dict) or (isinstance(value, list | tuple) and flag and flag.nargs is None):
            value = json.dumps(value, default=str, skipkeys=True)
        items = value if isinstance(value, list | tuple) else [value]
        values = [each if isinstance(each, Word) else Word.of(str(each)) for each in items]
        if flag and flag.dest == MODEL[engine]:
            found[:0] = values if engine == "vllm" else [Word.of(name), *values]
        elif flag and flag.nargs == 0 and not values[0].known:
            found += values
        else:
            found += [Word.of(name), *values]
    return tuple(found)


def calls_in(text: str) -> list[ParsedCommand] | None:
    """A text that is not Python gives None."""
    try:
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    nodes = list(ast.walk(module))
    imported = {
        alias.asname or alias.name: f"{node.module}.{alias.name}"
        for node in nodes
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
    }
    constants, found = _constants(nodes), list[ParsedCommand]()
    variables = dict(_environment(module, nodes, constants)) if re.search("environ|putenv", text) else {}
    assigned = re.findall(r"\.(\w+)\s*[-+*/]*=(?!=)", text)
    loops = (node for node in nodes if isinstance(node, ast.For | ast.While | ast.ListComp | ast.DictComp))
    in_loops = {inner for loop in loops for inner in ast.walk(loop)}
    for call in sorted((node for node in nodes if isinstance(node, ast.Call)), key=lambda node: node.lineno):
        name = imported.get(name := _dotted(call.func), name)
        if not _CLASSES.fullmatch(name):
            continue
        engine = "sglang" if name.startswith("sgl") else "vllm"
        given = {MODEL[engine]: call.args[0]} if call.args else {}
        given |= {each.arg: each.value for each in call.keywords if each.arg}
        settings = {key: _value(node, constants, key) for key, node in given.items()}
        if name.endswith("EngineArgs"):  # Its fields may be set afterwards.
            settings |= {key: Word.variable(key.upper()) for key in assigned if _flag_for(engine, key)[1]}
        more = (_dotted(each.value) or "kwargs" for each in call.keywords if not each.arg)
        unread = tuple(Unread(each, f"the keywords in **{each} are not known") for each in more)
        unread += tuple(_doubtful_keywords(engine, settings, is_llm=name.endswith("LLM")))
        unread += (
            (Unread("args", "the call takes only its model without a keyword", False),)
            if call.args[1:]
            else ()
        )
        # Nothing shows when Python lets go of an earlier engine.
        earlier = tuple(range(call not in in_loops, min(len(found), 8) + 1))
        arguments = arguments_from(engine, settings)
        found.append(
            ParsedCommand(engine, arguments, (), variables, "keywords", perhaps_beside=earlier, unread=unread)
        )
    if found and _STARTS_A_SERVER.search(text):
        found.append(unread_launch(text, "a command that Python starts is not read"))
    return found


def _doubtful_keywords(engine: str, settings: Mapping[str, Any], *, is_llm: bool) -> Iterator[Unread]:
    """A keyword meets no parser: its value is not converted, and one that only a server takes is a TypeError."""
    for key, value in settings.items():
        flag = _flag_for(engine, key)[1]
        if flag is None or flag.dest != key or (flag.frontend and key != "chat_template"):
            yield Unread(key, f"the call may not take the keyword {key[:60]}", False)
        elif isinstance(value, str) and (flag.nargs == 0 or flag.type in ("int", "float", "size", "length")):
            yield Unread(key, f"{key} is given as the text {value[:40]!r}, which Python does not convert")
        elif value is None and flag.default is not None and flag.nargs != 0:
            yield Unread(key, f"{key} is None, where the engine wants a value")
        elif is_llm and key == "data_parallel_size" and value != 1:
            yield Unread(key, "LLM takes a data_parallel_size only under an external launcher", False)


def _dotted(node: ast.expr) -> str:
    names: list[str] = []
    while isinstance(node, ast.Attribute):
        names, node = [node.attr, *names], node.value
    return ".".join([node.id, *names]) if isinstance(node, ast.Name) else ""


def _constants(nodes: list[ast.AST]) -> Constants:
    """A name is a constant if the whole file binds it once, to a number, a text or a truth value."""
    names = (each for each in nodes if isinstance(each, ast.Name))
    bindings = Counter(each.id for each in names if not isinstance(each.ctx, ast.Load))
    bindings.update(each.arg for each in nodes if isinstance(each, ast.arg))
    bindings.update(each.asname or each.name for each in nodes if isinstance(each, ast.alias))
    return {
        target.id: node.value
        for node in nodes
        if isinstance(node, ast.Assign | ast.AnnAssign) and isinstance(node.value, ast.Constant)
        for target in (node.targets if isinstance(node, ast.Assign) else [node.target])
        if isinstance(target, ast.Name) and bindings[target.id] == 1
    }


def _value(node: ast.expr | str, constants: Constants, key: str) -> Any:
    try:
        return ast.literal_eval(constants.get(node.id, node) if isinstance(node, ast.Name) else node)
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return Word.variable(key.upper())


def _environment(
    module: ast.Module, nodes: list[ast.AST], constants: Constants
) -> Iterator[tuple[str, Word]]:
    """A variable has a value if the file names it once, to assign it at the top level. Otherwise it is unresolved."""
    texts = (each.value if isinstance(each, ast.Constant) else getattr(each, "arg", "") for each in nodes)
    named = Counter(each for each in texts if isinstance(each, str) and _VARIABLE.fullmatch(each))
    yield from ((name, Word.variable(name)) for name in named)
    for node in module.body:
        match node:
            case ast.Assign(targets=[ast.Subscript(slice=ast.Constant(value=str(name)))]) if named[name] == 1:
                if isinstance(value := _value(node.value, constants, name), str):
                    yield name, Word.of(value)


def logged_in(text: str) -> ParsedCommand | None:
    """The fullest line in which the engine logged its settings is the one that is read."""
    line = (chosen := _CHOSEN.search(text)) or _EVERYTHING.search(text)
    if line is None:
        return None
    entry = _NEXT_ENTRY.split(text[line.end() : line.end() + MAX_COMMAND_LENGTH], maxsplit=1)[0]
    sources, is_whole = _items(entry if chosen else entry.partition("\n")[0])
    engine = engine_named_in(" ".join(sources))
    settings = {key: _value(source, {}, key) for key, source in sources.items()}
    if not chosen:
        # Such a line states even a size of 1, and vLLM's has no closing bracket.
        is_whole = bool(settings.keys() & {"tp_size", "tensor_parallel_size"})
        settings = dict(_main_settings(engine, sources))
        if engine == "vllm" and re.search(r"Worker_\w*EP\d", text):
            settings["enable_expert_parallel"] = True
    if tag := settings.pop("model_tag", None):
        settings["model"] = tag
    remarks = () if chosen else ("Only the log's main settings are read, so a command may lack some flags.",)
    found = ParsedCommand(engine, arguments_from(engine, settings), form="log", remarks=remarks)
    return found if is_whole else found.doubting(Unread("", "the log's line of settings is cut off"))


def _main_settings(engine: str, sources: Mapping[str, str]) -> Iterator[tuple[str, Any]]:
    for logged, source in sources.items():
        key, value = logged.replace("max_seq_len", "max_model_len"), _value(source, {}, logged)
        if isinstance(value, Word) and re.fullmatch(r"[\w./-]+", source):
            value = source.rpartition(".")[2].lower()  # vLLM prints some values without quotes.
        if (flag := _flag_for(engine, key)[1]) and key not in ("dtype", "kernel_config"):
            is_read = flag.dest in modelled_settings(engine) or _IN_A_FULL_LIST.fullmatch(key)
            if is_read and value not in (*_UNSET, flag.default):
                yield key, value


def _items(text: str) -> tuple[dict[str, str], bool]:
    """Each key maps to its value's source. A log may be cut short of the closing bracket, and the flag tells."""
    depth, items = 0, [[""]]
    for token in _TOKEN.findall(text):
        depth += (token in "([{") - (token in ")]}")
        if depth < 0:
            break
        items.append([]) if token == "," and depth == 0 else items[-1].append(token)
    pairs = (
        re.fullmatch(r"""\s*['"]?(\w+)['"]?\s*[=:]\s*(.*?)\s*""", "".join(item)[:10_000].strip(), re.DOTALL)
        for item in items
    )
    return {pair[1]: pair[2] for pair in pairs if pair}, depth < 0
