import subprocess
import sys

import pytest

from shardscope.advice.examples import EXAMPLES
from shardscope.app.tabs.learn.lessons import lesson_of
from shardscope.app.tabs.learn.terms import TERMS
from shardscope.app.tabs.learn.toy import outcome
from shardscope.figures.teaching.toy import shard_toy

CASES = {example.id: example for example in EXAMPLES}


@pytest.mark.parametrize(
    ("tp", "remedy", "status", "words"),
    [
        (1, "none", "aligned", "drag TP"),
        (
            2,
            "none",
            "unsafe",
            "rows 8 and 9 meet the scales of the block above: 4 × 1.2 = 4.8, where 1.6 was stored",
        ),
        (2, "refine", "refined", "blocks of 2 × 4"),
        (2, "recut", "padded", "16 rows for 12: 33% more"),
        (3, "refine", "aligned", "whole number of blocks"),
        (5, "recut", "refused", "do not divide by 5"),
        (6, "none", "refined", "no shard spans two"),
    ],
)
def test_the_toy_says_what_happened(tp, remedy, status, words):
    found, *sentences = outcome(shard_toy(tp, remedy), tp)
    assert found == status
    assert words in " ".join(sentences)


# The prose is written for these outcomes: if a rule changes one, the prose must change too.
@pytest.mark.parametrize(
    ("name", "statuses"),
    [
        ("cut-blocks", "refused refined padded aligned"),
        ("one-projection", "refused padded aligned aligned"),
        ("stored-not-online", "refused refused aligned"),
        ("activation-groups", "refused refused padded"),
        ("scale-layouts", "refused padded padded aligned"),
    ],
)
def test_each_case_ends_as_its_prose_says(name, statuses):
    case = lesson_of(CASES[name])
    assert [attempt.status for attempt in case.attempts] == statuses.split()
    assert all(bool(attempt.engine_error) == (attempt.status == "refused") for attempt in case.attempts)
    assert set(case.terms) <= set(TERMS)


@pytest.mark.parametrize(
    ("name", "before", "first"),
    [
        ("cut-blocks", "0.28.0", "0.29.0"),
        ("one-projection", "0.24.0", "0.25.0"),
        ("stored-not-online", "0.23.0", "0.24.0"),
    ],
)
def test_the_release_that_the_prose_names_is_where_the_verdict_turns(name, before, first):
    plan, case = CASES[name].plan(), lesson_of(CASES[name])
    findings = [[one.rule for one in plan.replace(engine=f"vllm=={v}").findings] for v in (before, first)]
    assert findings[0] != findings[1]
    assert f"From {first[:-2]}" in " ".join([*case.paragraphs, *(case.correction or ())])


def test_changing_tp_leaves_the_incomplete_group():
    strips = [attempt.strip for attempt in lesson_of(CASES["activation-groups"]).attempts[:2]]
    assert [(strip.length, strip.block, strip.faulty) for strip in strips] == [(704, 128, (5,))] * 2


def test_no_step_imports_torch():
    script = """
import sys
from shardscope.app.tabs.learn.tab import STEPS, Learn
from shardscope.app.state import State
state = State()
learn = Learn(state)
for state.step in range(len(STEPS)):
    assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
