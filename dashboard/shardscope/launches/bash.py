"""Following a bash script to the commands that it would run. Nothing is ever run.

Every branch is followed. What a branch, a loop or a function assigns is unresolved once it ends.
"""

import re
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from shardscope.core.errors import ShardscopeError
from shardscope.launches.expansion import Budget, Scope, Variable, text_of
from shardscope.launches.parsed import LAUNCHER, ParsedCommand, Unread, unread_variables
from shardscope.launches.programs import (
    MENTION,
    ONLY_MENTIONS,
    commands_in,
    installed_by,
    unread_launch,
)
from shardscope.launches.secrets import hidden_value
from shardscope.launches.sharing import RunningServers
from shardscope.launches.slurm import in_job
from shardscope.launches.steps import EarlierSteps
from shardscope.launches.words import (
    ANY_ARGUMENTS,
    ProcessId,
    Unresolved,
    Word,
    Words,
    assignment,
    joined,
    operator,
    words,
)

MAX_COMMANDS = 1000
MAX_DEPTH = 8

_BASH = Language(tree_sitter_bash.language())
_ACTIVATES = re.compile(
    r"(?:^|/)(?:activate|(?:conda|mamba)\.sh|\.?profile|\.?bashrc)(?: |$)|(?:conda|mamba) shell"
)
_CHANGES_ASSIGNMENTS = re.compile(
    r"(?:builtin|command|time) (?:declare|typeset|export|unset|read|eval|source|\w+=)|trap .* DEBUG"
    r"|(?:declare|typeset|local) -\w*[nilu]"
)
_HANDS_ON = re.compile(
    r"<<|\|\s*(?:sudo )?(?:ssh|(?:ba)?sh|xargs(?!.*kill)|sbatch)\b|\.(?:sh|ya?ml|service|py)\b"
)
_PRINTS_A_DOCUMENT = re.compile(r"(?:cat|:)\s*<<-?\s*[^\s|>]+(?: 1?>&2)?\n")


class NotBash(ShardscopeError):
    pass


class Script:
    """`found` holds the launches of all that has been followed."""

    def __init__(self, variables: Mapping[str, Word], budget: Budget, depth: int = 0) -> None:
        self.found: list[ParsedCommand] = []
        self.scope = Scope(variables, self._subshell, budget)
        self._budget, self._depth, self._inherited = budget, depth, dict(variables)
        self._functions: dict[str, tuple[bytes, Node]] = {}
        self._called: set[str] = set()
        self._locals: list[set[str]] = []
        self._holders: dict[str, str] = {}
        """A variable that has held a launch maps to its launcher."""
        self._unfollowed: tuple[Unread, ...] = ()
        """Any value after one of these is in doubt."""
        self._steps = EarlierSteps()
        self._fixed: set[str] = set()
        self._running = RunningServers()
        self._node, self._exports_all, self._is_bash = "", False, True

    def follow(self, text: str) -> list[ParsedCommand]:
        first = len(self.found)
        try:
            self._text(text)
            for name, (_, body) in list(self._functions.items()):  # A trap or the caller may run these.
                if name not in self._called and MENTION.search(text_of(body)):
                    self._call(name, (ANY_ARGUMENTS,))
        except RecursionError:
            raise ShardscopeError("The script is nested deeper than can be followed.") from None
        return self.found[first:]

    def inner(
        self, script: Word, variables: Mapping[str, Word], given: Words, shell: str
    ) -> list[ParsedCommand]:
        """An inner shell has its own variables, and gets those that the outer one puts into its script."""
        if self._depth >= MAX_DEPTH:
            raise ShardscopeError(f"Shells are nested deeper than the limit of {MAX_DEPTH}.")
        names = [part.variable for part in script.unresolved if part.variable.isidentifier()]
        handed = {name: Word.variable(name) for name in names} | dict(variables)
        inner = Script(handed, self._budget, self._depth + 1)
        inner.scope.embedded, inner._is_bash = script.unresolved, shell in ("bash", "zsh")
        inner.scope.set("@", given)
        try:
            return inner.follow("".join(getattr(part, "shell", str(part)) for part in script.parts))
        except NotBash as error:
            return [unread_launch(script.text, f"the script of its inner shell cannot be read. {error}")]

    def _text(self, text: str) -> None:
        # The grammar does not know this way to put a comment among continued lines.
        source = re.sub(r"(?<=\s)`#[^`\n]*`(?=\s)", "", text).encode(errors="replace") + b"\n\n"
        node = Parser(_BASH).parse(source).root_node
        if node.has_error:
            while faulty := [child for child in node.children if child.has_error]:
                node = faulty[0]
            line = node.start_point.row + 1
            raise NotBash(f"Line {line} is not valid bash: is a quote or a bracket left open?")
        outer, self.scope.source = self.scope.source, source
        self._sequence(node.children)
        self.scope.source = outer

    def _sequence(self, nodes: Sequence[Node]) -> None:
        for node, following in zip(nodes, [*nodes[1:], None], strict=False):
            first = len(self.found)
            if following is not None and following.type == "&":
                with self._apart():
                    self._statement(node)
                self._running = self._running.with_started(range(first, len(self.found)))
                self._append_to_tail(first, (operator("&"),))
                is_server = len(self.found) == first + 1 and self._is_one_process(node)
                self.scope.set("!", Word.of(ProcessId("$!", place=first) if is_server else Unresolved("$!")))
            elif node.is_named:
                self._statement(node)

    def _is_one_process(self, node: Node) -> bool:
        """After a pipeline, a group or a function, `$!` is that of another process than the server."""
        name = (node.child_by_field_name("body") or node).child_by_field_name("name")
        return name is not None and text_of(name) not in self._functions

    def _statement(self, node: Node) -> None:
        self._budget.spend()
        first = len(self.found)
        match node.type:
            case "comment" if re.fullmatch(r"# Node \d+", text_of(node)):
                self._node, self._running = text_of(node), RunningServers()
            case "comment" if text_of(node).startswith("#SBATCH") and not self._steps.texts:
                self._steps.slurm_directives += words(*text_of(node).split(" #")[0].split())
            case "comment" if re.fullmatch(r"#!.*[/ ](?:da)?sh(?: .*)?", text_of(node)):
                self._is_bash = False
            case "command":
                self._command(node)
            case "variable_assignment":
                self._assign(node)
            case "declaration_command" | "unset_command":
                self._declare(node)
            case "redirected_statement":
                self._redirected(node)
            case "list":
                self._list(node)
            case "pipeline":
                self._pipeline(node)
            case "subshell" | "command_substitution" | "process_substitution":
                self._subshell(node)
            case "if_statement":
                own = [child for child in node.children if not child.type.endswith("_clause")]
                self._one_of([own, *(child.children for child in node.children if child not in own)])
            case "case_statement":
                items = [child for child in node.children if child.type == "case_item"]
                self._sequence([child for child in node.children if child.type != "case_item"])
                self._one_of([item.children for item in items])
            case "for_statement" | "c_style_for_statement" | "while_statement":
                self._loop(node)
            case "function_definition":
                name = text_of(node.named_children[0])
                if name in self._functions and self._functions[name][1].text != node.children[-1].text:
                    self._unfollowed = (Unread(name, f"the function {name[:60]} is defined twice"),)
                self._functions[name] = self.scope.source, node.child_by_field_name("body") or node
            case "compound_statement" if node.children[0].type == "((":
                self.scope.calculate(node)
            case "test_command":
                self.scope.value(node, *node.byte_range)
            case _:
                self._sequence(node.children)
        if node.type in ("redirected_statement", "pipeline", "command", "declaration_command"):
            self._note_unread(node, is_read=len(self.found) > first)

    def _note_unread(self, node: Node, *, is_read: bool) -> None:
        text = text_of(node)
        is_handed_on = ("<<<" in text or "command" not in node.type) and _HANDS_ON.search(text)
        if is_handed_on and not is_read and MENTION.search(text) and not _PRINTS_A_DOCUMENT.match(text):
            self.found.append(unread_launch(text, "a launch goes into a pipe, a file or a here-document"))
        elif (found := _CHANGES_ASSIGNMENTS.match(text)) and not is_read:
            self._unfollowed = (Unread(text.split()[0], f"`{found[0][:60]}` is not followed"),)

    @contextmanager
    def _apart(self) -> Iterator[dict[str, Variable]]:
        """What is assigned within is handed over, and otherwise has no effect."""
        outer, setup, assigned = self.scope.variables, self._steps.repeatable, dict[str, Variable]()
        self.scope.variables = ChainMap(assigned, *outer.maps)
        yield assigned
        self.scope.variables, self._steps.repeatable = outer, setup

    def _subshell(self, node: Node) -> None:
        earlier = len(self._steps.texts)
        with self._apart():
            self._sequence(node.children)
        if node.type != "subshell":  # A substitution is printed with its word.
            del self._steps.texts[earlier:]

    def _maybe(self, nodes: Sequence[Node]) -> None:
        running = self._running
        with self._apart() as assigned:
            self._sequence(nodes)
        self._running = self._running.or_else(running)
        for name, variable in assigned.items():
            self.scope.forget(name, exported=variable.exported)

    def _one_of(self, branches: Sequence[Sequence[Node]]) -> None:
        """A server that one branch starts is not running in another."""
        earlier, started = len(self.found), frozenset[int]()
        for branch in branches:
            self._maybe(branch)
            started |= {place for place in self._running.perhaps if place >= earlier}
            self._running = self._running.without(started)
        self._running = self._running._replace(perhaps=self._running.perhaps | started)

    def _loop(self, node: Node) -> None:
        """A first round shows what the loop assigns and leaves running. The second starts from all of that."""
        count, body = len(self.found), node.named_children
        if node.type != "while_statement":
            counters, body = body[: 1 if node.type == "for_statement" else -1], body[-1:]
            self.scope.forget_names(" ".join(map(text_of, counters)))
        self._maybe(body)
        del self.found[count:]
        self._maybe(body)

    def _list(self, node: Node) -> None:
        members: list[Node] = []
        has_alternatives = False
        while node.type == "list":
            members.insert(0, node.children[-1])
            has_alternatives |= any(child.type == "||" for child in node.children)
            node = node.children[0]
        self._statement(node)
        for run in [[member] for member in members] if has_alternatives else [members]:
            self._maybe(run)

    def _pipeline(self, node: Node) -> None:
        first = len(self.found)
        for member in node.named_children:
            with self._apart():
                self._statement(member)
            if member.type == "command" and text_of(member).startswith("tee "):
                self._append_to_tail(first, (operator("|"), *self.scope.words(member, *member.byte_range)))

    def _redirected(self, node: Node) -> None:
        first, body = len(self.found), node.child_by_field_name("body")
        tail: Words = ()
        more: Words = ()  # The grammar takes the arguments that follow a redirection for more targets.
        for redirect in (child for child in node.named_children if child != body):
            if targets := redirect.children_by_field_name("destination"):
                sign = self.scope.source[redirect.start_byte : targets[0].start_byte].decode().strip()
                line = self.scope.words(redirect, targets[0].start_byte, redirect.end_byte)
                is_descriptor = sign.endswith("&") and text_of(targets[0]).isdecimal()
                tail += (operator(sign + line[0].text),) if is_descriptor else (operator(sign), *line[:1])
                more += line[1:]
            else:
                self._maybe([each for each in redirect.children if each.type in ("pipeline", "command")])
        if body and body.type == "command":
            self._command(body, more, tail)
        elif body:
            self._statement(body)
            if more:
                self._doubt(first, Unread("redirection", "arguments follow a redirection"))
        self._append_to_tail(first, tail)

    def _append_to_tail(self, first: int, tail: Words) -> None:
        self.found[first:] = [replace(each, tail=each.tail + tail) for each in self.found[first:]]

    def _doubt(self, first: int, unread: Unread) -> None:
        self.found[first:] = [each.doubting(unread) for each in self.found[first:]]

    def _assign(self, node: Node, *, exported: bool = False) -> None:
        target, sign, source = node.children[0], node.children[1], node.children[-1]
        name = text_of(target).partition("[")[0]
        if name in self._fixed:
            self._unfollowed = (Unread(name, f"{name[:60]} is assigned although it is read-only"),)
        value: Word | Words
        if source.type == "array":
            if not self._is_bash:
                self._unfollowed = (Unread(name, f"{name[:60]} is an array, which sh may not have", False),)
            value = self.scope.words(source, source.start_byte + 1, source.end_byte - 1)
        else:
            value = self.scope.value(node, sign.end_byte, node.end_byte)
        if launcher := LAUNCHER.search(value.text if isinstance(value, Word) else joined(value)):
            self._holders[name] = launcher[0]
        if sign.type == "+=":
            value = self.scope.appended(name, value)
        if (
            isinstance(value, Word)
            and name not in self._holders
            and not re.match(r"\s*(?:--|-[a-z]{1,4}\b)", value.text)
        ):
            value = hidden_value(name, value)
        value = Word.variable(name) if target.type == "subscript" else value
        self.scope.set(name, value, exported=exported or self._exports_all)

    def _declare(self, node: Node) -> None:
        keyword = node.children[0].type
        options = "".join(text for text in map(text_of, node.named_children) if text.startswith("-"))
        exported = "x" in options or (keyword == "export" and "n" not in options)
        is_local = keyword in ("local", "declare", "typeset") and self._locals and "g" not in options
        for child in node.named_children:
            name = re.split(r"\W", text_of(child))[0]
            if is_local:
                self._locals[-1].add(name)
            if child.type == "variable_assignment":
                self._assign(child, exported=exported)
                self._fixed |= {name} if (keyword == "readonly" or "r" in options) and not is_local else set()
            elif child.type != "variable_name":
                for word in self.scope.words(node, *child.byte_range):
                    if pair := assignment(word):
                        self.scope.set(pair[0], hidden_value(*pair), exported=exported)
                    elif not word.text.startswith("-"):
                        self.scope.forget_all()
            elif is_local or (keyword == "unset" and "f" not in options):
                self.scope.variables[name] = Variable(None)
            elif exported or keyword == "export":
                old = self.scope.variables.get(name, Variable(Word.variable(name)))
                self.scope.variables[name] = Variable(old.value, exported)

    def _command(self, node: Node, more: Words = (), tail: Words = ()) -> None:
        name = node.child_by_field_name("name")
        line = (*(self.scope.words(node, name.start_byte, node.end_byte) if name else ()), *more)
        with self._apart() as own:
            for child in node.children:
                if child.type == "variable_assignment":
                    self._assign(child, exported=True)
        if not line:
            return
        program, rest = line[0].text, " ".join(word.text for word in line[1:])
        if program.startswith("-") and self.found:
            program = program.partition("=")[0]
            why = "a backslash is missing, or a comment ends the command"
            message = f"the shell never passes {program[:60]} on line {node.start_point.row + 1}: {why}"
            self._doubt(-1, Unread(program, message))
        elif program in self._functions:
            self._call(program, line[1:], own)
        elif program in ("read", "mapfile", "readarray", "getopts", "let"):
            self.scope.forget_names(f"{rest} REPLY OPTARG MAPFILE")
        elif program == "printf" and rest.startswith("-v"):
            self.scope.forget_names(rest[2:].strip().partition(" ")[0])
        elif program == "set" and re.search(r"(?:^| )[-+](?:[a-z]*a[a-z]*|o allexport)\b", rest):
            self._exports_all = not rest.startswith("+")
        elif program == "shift" or (program == "set" and not re.match(r"[-+][a-zA-Z]", rest)):
            self.scope.forget("@")
        elif program == "eval" and all(word.known for word in line) and self._depth < MAX_DEPTH:
            self._depth += 1
            self._text(rest)
            self._depth -= 1
        else:
            may_be_function = not line[0].known and self._functions and "/" not in program
            if program == "source" and not self._is_bash:
                self._unfollowed = (Unread("source", "sh may not have source. Write . in its place", False),)
            runs_unseen_code = program in ("source", ".", "eval") and not _ACTIVATES.search(rest)
            if may_be_function or runs_unseen_code:
                self.scope.forget_all()
            if runs_unseen_code and line[1:]:
                file = (
                    program
                    if program == "eval" or line[1].runs_a_command
                    else line[1].text.rpartition("/")[2]
                )
                self._steps.doubts += (unread_variables(file, file),)
            self._program(line, own, tail)

    def _call(self, name: str, arguments: Words, own: Mapping[str, Variable] = {}) -> None:
        if len(self._locals) >= MAX_DEPTH:
            self.scope.forget_all()
            return
        self._called.add(name)
        outer, (self.scope.source, body) = self.scope.source, self._functions[name]
        self._locals.append({"@", *own})
        with self._apart() as assigned:
            assigned |= {**own, "@": Variable(arguments)}
            self._statement(body)
        self.scope.source = outer
        for key in assigned.keys() - self._locals.pop():  # It may return early, so none of these is sure.
            self.scope.forget(key, exported=assigned[key].exported)

    def _program(self, line: Words, own: Mapping[str, Variable], tail: Words) -> None:
        self._budget.spend(sum(map(len, self._running)) // 50)
        self._running = self._running.after(line, self.found, self._budget)
        self._steps.doubts += installed_by(" ".join(word.text for word in (*line, *tail)))
        only_mentions = line[0].text.rpartition("/")[2] in ONLY_MENTIONS
        found = [] if only_mentions else commands_in(line, self.scope.environment(own), self.inner)
        held = [part.variable for word in line for part in word.unresolved if part.variable in self._holders]
        if held and not (found or only_mentions):
            why = f"its command is built in ${held[0]}, which depends on a branch, a loop or a function"
            found = [unread_launch(self._holders[held[0]], why)]
        set_here = {name for name, each in own.items() if isinstance(each.value, Word) and each.value.known}
        early = set_here.intersection(part.variable for word in line for part in word.unresolved)
        doubts = [
            Unread(name, f"${name[:60]} is expanded before this command sets it", False)
            for name in sorted(early)
        ]
        for command in found:
            self._add(command.doubting(*doubts))
        if not found:
            self._steps.add(line, tail)

    def _add(self, command: ParsedCommand) -> None:
        if (place := len(self.found)) >= MAX_COMMANDS:
            raise ShardscopeError(f"The text holds more than the limit of {MAX_COMMANDS:,} launches.")
        self._budget.spend(self._steps.cost)
        if self._depth and not command.container and not command.shell:
            own = (name for name, value in command.variables.items() if self._inherited.get(name) != value)
            command = replace(command, setup=self._steps.printed, set_inside=tuple(own))
        command, self._running = self._running.joined_by(command, place)
        doubts = (*self._unfollowed, *self._steps.doubts_about(command))
        taken = sum(len(self.found[each].gpus or ()) for each in self._running.surely if each < place)
        self.found.append(
            in_job(replace(command, node=self._node), self._steps.slurm_directives, taken).doubting(*doubts)
        )
