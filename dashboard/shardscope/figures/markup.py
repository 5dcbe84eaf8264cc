"""How a status and a finding are written, on the page and in the report."""

from shardscope.core.findings import Finding, Status
from shardscope.core.html import Html, html
from shardscope.figures.theme import MARKS


def status_label(status: Status, word: str = "") -> Html:
    template = '<b style="color: var(--ss-{{ status }})">{{ mark }} {{ word or status }}</b>'
    return html(template, status=status, mark=MARKS[status], word=word)


def finding_line(finding: Finding) -> Html:
    template = "{{ label }} {{ finding.message }}. <small>{{ finding.rule }}</small>"
    return html(template, label=status_label(finding.status), finding=finding)
