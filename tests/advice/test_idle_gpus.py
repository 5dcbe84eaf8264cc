import pytest

import shardscope as ss
from shardscope.advice.search import layouts_using, ranked_layouts


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
@pytest.mark.parametrize("model", ["Qwen2.5-72B", "MiniMax-M2.5"])
@pytest.mark.parametrize(("gpus", "requests"), [(7, 1), (11, 40), (13, 1), (19, 100)])
def test_skipping_servers_that_have_failed_changes_no_answer(model, engine, gpus, requests):
    base = ss.plan(model, gpu="h100", engine=engine, max_model_len=32768, requests=requests)
    everything = (
        {each.layout for each in layouts_using(base, used) if each.works} for used in range(gpus, 0, -1)
    )
    assert {each.layout for each in ranked_layouts(base, gpus)} == next(filter(None, everything), set())
