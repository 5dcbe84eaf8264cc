"""Writes the tables of docs/reference.md from the records that the code runs. Run: make rules"""

import re
from pathlib import Path

from shardscope.engines.architectures import Quirk
from shardscope.engines.defects import DEFECTS
from shardscope.engines.engine import ENGINE_RULES, all_rules
from shardscope.engines.options import OPTIONS
from shardscope.engines.releases import ENGINES
from shardscope.engines.sglang import experts as sglang_experts
from shardscope.engines.sglang import linear as sglang_linear
from shardscope.engines.variables import SWITCHES
from shardscope.engines.vllm import experts as vllm_experts
from shardscope.engines.vllm import linear as vllm_linear

PAGE = Path(__file__).parents[2] / "docs" / "reference.md"
MARKER = "<!-- Below here, `make rules` writes the page. -->\n"
KERNEL_TABLES = {
    "vLLM, linear layers": vllm_linear.TABLES,
    "vLLM, routed experts": vllm_experts.TABLES,
    "SGLang, linear layers": sglang_linear.TABLES,
    "SGLang, routed experts": sglang_experts.TABLES,
}


def _table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n" + "".join("| " + " | ".join(c.replace("|", "\\|") for c in line) + " |\n" for line in lines)


def _code(text):
    return f"`{text}`" if text else ""


def _range(releases):
    return str(releases[0]).partition(" ")[2] if releases else "all"


def _capabilities(sms):
    return ", ".join(f"{sm / 10:.1f}" for sm in sms)


def _clauses(clauses):
    return "<br>".join(clause.text for clause in clauses)


def _architectures():
    text = "\n### Quirks\n" + _table(["Quirk", "Meaning"], [[quirk.name, quirk] for quirk in Quirk])
    for name, engine in ENGINE_RULES.items():
        rows = []
        for architecture, row in sorted(engine.architectures.items()):
            quirks = [quirk.name for quirk in row.quirks]
            quirks += [f"{quirk.name} ({_range(releases)})" for quirk, releases in row.quirks_in.items()]
            rows.append([_code(architecture), row.first, "<br>".join(quirks)])
        text += f"\n### Architectures in {ENGINES[name]}\n"
        text += _table(["Architecture", "First release", "Quirks"], rows)
    return text


def _kernels(table):
    unless = ", unless a row takes the layer," if table in vllm_experts.TABLES else ""
    text = f"\n#### {table.title[0].upper()}{table.title[1:]}\n\n- Read from: `{table.source}`\n"
    limited = [f"`{name}` {_range(releases)}" for name, releases in table.unmodelled_in.items()]
    facts = {
        "Applies when": "; ".join(clause.text for clause in table.when),
        "Every kernel": _clauses(table.prepares),
        "Forcing is ignored for": ", ".join(map(_code, table.ignored)) if table.forcible else "all back ends",
        "Forcing is refused, unless a row has the GPU, for": ", ".join(map(_code, table.unfit)),
        f"Forcing is `unknown`{unless} for": ", ".join([*map(_code, table.unmodelled), *limited]),
        "`unknown` on": "; ".join(f"{_capabilities(sms)} {_range(gap)}" for sms, gap in table.gaps.items()),
    }
    text += "".join(f"- {name}: {fact}\n" for name, fact in facts.items() if fact)
    if not table.kernels:
        return text + "- No kernel runs on a modelled GPU.\n"
    header = ["Kernel", "Compute capability", "Releases", "Accepts", "Then", "Also read from"]
    rows = [
        [
            _code(k.name),
            _capabilities(k.sms),
            _range(k.releases),
            _clauses(k.accepts),
            _clauses(k.prepares),
            _code(k.source),
        ]
        for k in table.kernels
    ]
    used = [column for column in range(len(header)) if any(row[column] for row in rows)]
    return text + _table([header[i] for i in used], [[row[i] for i in used] for row in rows])


def _rules(title, rules):
    rows = [
        [
            rule.id.replace("/", ", "),
            "<br>".join(map(str, rule.releases)),
            _capabilities(rule.sms),
            rule.status,
            re.sub(r"\{(\w+)\}", r"*\1*", rule.message),
            _code(rule.error),
            _code(rule.source),
        ]
        for rule in sorted(rules, key=lambda rule: rule.id)
    ]
    header = ["Rule", "Releases", "Only on", "Status", "Finding", "The engine prints", "Read from"]
    if not any(rule.sms for rule in rules):
        header, *rows = ([*row[:2], *row[3:]] for row in (header, *rows))
    return f"\n### {title}\n" + _table(header, rows)


def _options():
    rows = []
    for name, option in OPTIONS.items():
        flags = (_code("".join(option.spellings(engine)[:1])) for engine in ENGINES)
        rows.append([_code(name), option.help, option.unset or _code(option.write(option.default)), *flags])
    text = "\n## The options\n" + _table(["Option", "Meaning", "Default", *ENGINES.values()], rows)
    rows = [
        [
            _code(name),
            "<br>".join(map(str, switch.releases)),
            ", ".join(map(_code, switch.kernels)),
            ", ".join(switch.formats) or "every weight",
            ", ".join(switch.forces),
        ]
        for name, switch in SWITCHES.items()
    ]
    header = ["Variable", "Releases", "Kernels", "0 switches them off for", "1 forces them on experts in"]
    return text + "\n## Variables that choose a kernel\n" + _table(header, rows)


def _defects():
    rows = [
        [
            rule.id,
            "<br>".join(map(str, rule.releases)),
            _capabilities(rule.sms),
            "<br>".join(
                [", ".join(defect.kinds), ", ".join(defect.kernels), *(each.text for each in defect.when)]
            ),
            rule.status,
            re.sub(r"\{(\w+)\}", r"*\1*", rule.message),
            "<br>".join(f"<{address}>" for address in rule.source.split(", ")),
        ]
        for defect in DEFECTS
        for rule in [defect.rule]
    ]
    header = [
        "Defect",
        "Releases",
        "Only on",
        "Format, kernel and conditions",
        "Status",
        "What happens",
        "Source",
    ]
    return "\n## Known defects\n" + _table(header, rows)


def page():
    text = PAGE.read_text(encoding="utf-8").partition(MARKER)[0] + MARKER
    predicted = [rule for rule in all_rules() if rule.predicted]
    predicted = [rule for rule in predicted if not rule.id.startswith("BUG-")]
    text += _options() + _defects() + "\n## The rules\n"
    for title, engines in (("Both engines", {"vllm", "sglang"}), ("vLLM", {"vllm"}), ("SGLang", {"sglang"})):
        text += _rules(title, [rule for rule in predicted if {r.engine for r in rule.releases} == engines])
    text += _rules("Explained, but never predicted", [rule for rule in all_rules() if not rule.predicted])
    text += "\n## The kernel tables\n"
    for title, tables in KERNEL_TABLES.items():
        text += f"\n### {title}\n" + "".join(map(_kernels, tables))
    return text + "\n## The architecture tables\n" + _architectures()


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
