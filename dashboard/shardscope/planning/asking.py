"""A plan again, with the verdict of the engine that the user has installed."""

import os

from shardscope.engines.launch import Launch
from shardscope.engines.releases import Release
from shardscope.engines.resolving import resolve_launch
from shardscope.installed.answers import Question
from shardscope.installed.connection import Progress, worker_for
from shardscope.installed.questions import about_the_start
from shardscope.installed.source import InstalledEngine
from shardscope.planning.fitting import fitted
from shardscope.planning.plan import Plan, plan_launch


def asked(
    plan: Plan, command: str | os.PathLike[str], engine: str, progress: Progress = lambda text: None
) -> Plan:
    """`engine` is as the user gave it: without a version, it means whichever release is installed."""
    source = InstalledEngine(worker_for(command), progress)
    return plan_launch(on_release(plan, source.release_for(engine)), source)


def on_release(plan: Plan, release: Release) -> Launch:
    return resolve_launch(plan.model, passed=plan.launch.passed, **{**plan.chosen, "engine": str(release)})


def open_question(plan: Plan) -> Question | None:
    """Return the question about the start of a plan whose weights the engine loads, if it has no answer yet."""
    if plan.run or not (plan.by_engine and plan.status.loads and plan.fits and plan.account):
        return None
    return about_the_start(plan.launch, fitted(plan.launch, plan.account).limits, whole=False)
