"""An installed engine's answers in a review file, which then opens without that engine."""

from collections.abc import Iterable
from typing import Any

from pydantic import BaseModel

from shardscope.installed.answers import Answer, Question
from shardscope.installed.questions import digest
from shardscope.installed.source import KnownAnswers
from shardscope.planning.plan import Plan, plan_launch

MAX_ANSWERS = 10_000


class SavedAnswer(BaseModel, extra="forbid", defer_build=True):
    question: Question
    answer: Answer


def answer_records(plans: Iterable[Plan]) -> list[dict[str, Any]]:
    """Return every answer about the configs of the plans that the engine judged, so that their maps keep too."""
    answers = {
        question: answer
        for plan in plans
        if plan.by_engine and isinstance(plan.source, KnownAnswers)
        for question, answer in plan.source.answers.items()
        if question.config == digest(plan.model)
    }
    saved = (
        SavedAnswer(question=question, answer=answers[question]) for question in sorted(answers, key=repr)
    )
    return [each.model_dump(mode="json", exclude_defaults=True) for each in saved]


def with_answers(plan: Plan, saved: Iterable[SavedAnswer]) -> Plan:
    asked = plan_launch(plan.launch, KnownAnswers({each.question: each.answer for each in saved}))
    return asked if asked.by_engine else plan
