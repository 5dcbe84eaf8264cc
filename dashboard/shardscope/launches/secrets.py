"""Keys, tokens and passwords end where a text is read. A variable takes the place of each."""

import re
from collections.abc import Iterable, Mapping

from shardscope.launches.words import Unresolved, Word, Words, assignment

_NAME = (
    r"(?:api[-_]?keys?|token|secret|passw(?:or)?d|credentials?|key[-_]id"
    r"|[-_.](?:key|pass|pwd|pat|auth)|(?-i:[a-z]Key))"
)
_SECRET_NAME = re.compile(
    rf"{_NAME}(?:[-_]?\d+)?$|secret|password|basicauth|^key$|^--(?:api|hf-t)[a-z-]{{0,3}}$", re.I
)
_SECRET_VARIABLE = re.compile(
    r"(?:^|_)(?:KEY|TOKENS?|BEARER|PASS|AUTH|CREDENTIALS?|HEADERS?|WEBHOOK|COOKIE|DSN|CONNECTION_STRING)(?:_|$)"
)
_NOT_SECRET = re.compile(
    r"(?:^|[-_])(?:no|enable|disable|allow|use|per|first|inter|[be]os)[-_]|file$|path$", re.I
)
_BY_SHAPE = re.compile(
    r"\b(?:hf_[A-Za-z0-9]{16,}|(?:sk|nvapi|glpat)-[\w-]{8,}|gh[pousr]_\w{16,}|AKIA[0-9A-Z]{16})"
    r"|(?<=://)[^\s/@$]{1,200}(?=@)|(?<=://)[^\s/@$:]{0,99}:(?!\d+/)[^\s@$]{1,200}(?=@)"
    r"|(?<=Bearer )[\w.~+/=-]{4,}|(?<=Basic )[A-Za-z0-9+/=]{12,}"
    r"|(?<=[?&]sig=)[\w%]+|(?<=Signature=)[\w%]+"
)
_AFTER_A_NAME = re.compile(
    rf"""(?<![\w.-])(?P<name>--?[\w.-]{{0,60}}?{_NAME}(?=[ =])|[\w.-]{{0,60}}?{_NAME}(?=\\?["']?[:=]))"""
    r"""\\?["']?[:= ] *(?P<value>\[[^\]\n]{0,999}\]|\\?"[^"\n$][^"\n]{0,999}"|'[^'\n]{1,999}'"""
    r"""|[^\s"'$,;&)}\\-][^\s,;&)}"']*)""",
    re.IGNORECASE,
)
_RANDOM = re.compile(r"(?!GPU-|MIG-)(?=.*\d)(?=.*[A-Za-z])[A-Za-z0-9+=]{32,}")


def _is_secret_name(name: str) -> bool:
    name = name[-80:]
    return bool(_SECRET_NAME.search(name) or _SECRET_VARIABLE.search(name)) and not _NOT_SECRET.search(name)


def _variable_for(name: str) -> str:
    return re.sub(r"\W+", "_", name).strip("_").upper() or "SECRET"


def _reference(name: str) -> Word:
    """With an empty key a server would start and let anyone in, so the shell is made to stop first."""
    return Word.of(Unresolved(f"${{{name}:?}}")) if name.upper().endswith("KEY") else Word.variable(name)


def without_secrets(text: str) -> str:
    """Text that is only quoted, such as a line of a log, has no words to go by, so patterns find its secrets."""

    def named(found: re.Match[str]) -> str:
        if not _is_secret_name(found["name"]) or found["value"].lower() in ("none", "true", "false", "null"):
            return found[0]
        return f"{found.string[found.start() : found.start('value')]}${_variable_for(found['name'])}"

    return _BY_SHAPE.sub("$SECRET", _AFTER_A_NAME.sub(named, text))


def hidden_value(name: str, value: Word) -> Word:
    """`name` is that of the variable or flag that has this value."""
    variable = _variable_for(name) if name.startswith("-") or not name.isidentifier() else name
    literal = "".join(part for part in value.parts if isinstance(part, str))
    only_refers = not literal and all(re.fullmatch(r"\$\{\w+(?::\?)?\}", p.shell) for p in value.unresolved)
    looks_random = not name.startswith("-") and not re.search("(?i)rev|commit|sha|id$", name)
    holds_one = without_secrets(value.text) != value.text or (looks_random and _RANDOM.fullmatch(literal))
    is_count = "TOKEN" in name and literal.isdecimal() and len(literal) < 8
    return (
        _reference(variable)
        if not (only_refers or is_count) and (_is_secret_name(name) or holds_one)
        else value
    )


def hidden_variables(variables: Mapping[str, Word]) -> dict[str, Word]:
    """A name that is mistyped, as in `HF_TOKEN:abc`, may hold the value too."""
    found = {}
    for written, value in variables.items():
        name = re.split(r"[\s:]", written)[0]
        found[name] = hidden_value(name, value) if name == written else Word.variable(name)
    return found


def hidden_words(line: Iterable[Word]) -> Words:
    found, flag, count = list[Word](), "-", 0
    for word in line:
        if named := re.match(r"([-–—]-?[A-Za-z][\w.+-]*)([= ]|$)", word.start):
            is_password = named[1] == "-p" and found[-1:] == [Word.of("sshpass")]
            flag, count = "--password" if is_password else named[1].replace("_", "-"), bool(named[2])
            if named[2]:
                word = Word.of(named[0], *hidden_value(flag, word.after(named.end())).parts)
        elif (pair := assignment(word)) and not _is_secret_name(flag):
            word = Word.of(f"{pair[0]}=", *hidden_value(*pair).parts)
        else:
            # Only --api-key takes several.
            name = flag if not count or "api" in flag else "-"
            word = hidden_value(f"{name}-{count + 1}" if count and name != "-" else name, word)
            count += 1
        found.append(word)
    return tuple(found)
