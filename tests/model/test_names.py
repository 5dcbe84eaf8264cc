"""Long lists are read by an index: a name is tried against a few entries, however many there are."""

import copy
import fnmatch
import re
from contextlib import suppress

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import shardscope as ss
from shardscope.model.quantization import names
from shardscope.model.quantization.names import Matcher

ATTENTION = [f"model.layers.{layer}.self_attn.{part}_proj" for layer in range(94) for part in "qkvo"]
EXPERTS = [
    f"model.layers.{layer}.mlp.experts.{expert}.{part}_proj"
    for layer in range(94)
    for expert in range(1, 356)
    for part in ("gate", "up", "down")
]
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 128}
FP8_GROUP = {"targets": ["Linear"], "weights": {"type": "float", "num_bits": 8, "strategy": "channel"}}
COMPRESSED = {"quant_method": "compressed-tensors", "config_groups": {"group_0": FP8_GROUP}}
MODELOPT = {"quant_method": "modelopt", "quant_algo": "NVFP4"}
DIALECTS = {
    "gptq patterns": lambda listed: {**GPTQ, "dynamic": {f"-:.*{re.escape(name)}.*": {} for name in listed}},
    "awq names": lambda listed: {**GPTQ, "quant_method": "awq", "modules_to_not_convert": listed},
    "compressed-tensors patterns": lambda listed: {
        **COMPRESSED,
        "ignore": [f"re:{name}$" for name in listed],
    },
    "modelopt names": lambda listed: {**MODELOPT, "ignore": listed},
    "modelopt globs": lambda listed: {**MODELOPT, "ignore": [f"*{name}*" for name in listed]},
}


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize(
    "listed", [ATTENTION, pytest.param(EXPERTS + ATTENTION, marks=pytest.mark.slow)], ids=len
)
def test_a_long_list_takes_few_tries(dialect, listed, monkeypatch):
    tries, candidates = [], names._WordIndex.candidates
    monkeypatch.setattr(
        names._WordIndex, "candidates", lambda *arguments: tries.append(candidates(*arguments)) or tries[-1]
    )
    config = copy.deepcopy(ss.load_model("Qwen3-235B-A22B").documents["config.json"])
    model = ss.load_model({**config, "quantization_config": DIALECTS[dialect](listed)})
    quantized = {weight.projection for weight in model.weights if weight.format.quantized}
    assert "down_proj" in quantized
    assert not quantized & {"qkv_proj", "o_proj"}
    assert max(map(len, tries)) <= 20


PIECES = ["a", "b1", "1", "_", ".", r"\.", "*", "+", "?", "|", "(", ")", "(?:", "(?!", "(?i)", "[", "]", "[^"]
PIECES += ["A", "$", "^", r"\d", r"\x61", "{0,2}", "{2}", "!", r"\(", "\\"]
NAMES = st.text("ab1_.", max_size=6)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::FutureWarning")
@settings(max_examples=600, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=6).map("".join), st.lists(NAMES, min_size=8, max_size=8))
def test_the_index_never_hides_a_match(entry, modules):
    assume(any(mark in entry for mark in "*?[.|"))
    glob, substring = Matcher().glob([entry]), Matcher().substring([entry])
    for name in modules:
        assert substring(name) == (entry in name)
        assert glob(name) == (fnmatch.fnmatchcase(name, entry) and any(mark in entry for mark in "*?["))
        with suppress(re.error):
            assert (re.match(entry, name) is not None) == Matcher().patterns([entry])(name)


def test_the_first_pattern_wins():
    assert Matcher().first([r".*\.7\.", r".*mlp", r".*\.1\.mlp"])("model.layers.1.mlp") == 1
