import asyncio

import pytest

import shardscope as ss
from shardscope.app.state import State
from shardscope.app.tabs.layout.asking import ASK, STOP, Asking
from shardscope.installed.connection import COMMAND_VARIABLE
from tests.installed.samples import REPLAYING_ENGINE, UNHEARD_OF


@pytest.mark.slow
@pytest.mark.parametrize(("flags", "status"), [("--port 8123", "aligned"), ("--dtype bf15", "refused")])
def test_a_pasted_launch_stays_the_users_when_the_engine_is_asked(flags, status, monkeypatch):
    monkeypatch.setenv(COMMAND_VARIABLE, REPLAYING_ENGINE)
    text = f"vllm serve /models/new -tp 4 {flags}"
    state = State(ss.explain(text, model=ss.load_model(UNHEARD_OF), gpu="h100").plan)
    asking = Asking(state, lambda: None)

    async def ask():
        asking.act(ASK)
        while asking._running:
            await asyncio.sleep(0.01)

    asyncio.run(asyncio.wait_for(ask(), 60))
    assert (state.plan.by_engine, state.plan.command, state.plan.status.value) == (True, text, status)
    asking.act(STOP)
    assert (state.plan.by_engine, state.plan.command) == (False, text)
