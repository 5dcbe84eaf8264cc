"""The review file: what was saved opens again, for ever, and anything else gets a message."""

import codecs
import json
import math
from dataclasses import fields, replace

import pytest

import shardscope as ss
from shardscope.core.gpu import Gpu, shipped_gpus
from shardscope.measurements.schema import RUN_FIELDS, TIMING_FIELDS, to_records
from shardscope.model.building import model_from_documents
from shardscope.model.presets import load_preset, presets
from shardscope.planning.asking import asked
from shardscope.review import writing
from shardscope.review.reading import read_review
from shardscope.review.review import Candidate, Review
from shardscope.review.writing import review_text
from tests.installed.samples import REPLAYING_ENGINE, UNHEARD_OF
from tests.review.samples import (
    VERSION_1,
    VERSION_2,
    VERSION_3,
    awkward_review,
    minimax,
    pasted_review,
    version_1,
)


def opened(document):
    return read_review(json.dumps(document), "review.json")


def saved_and_opened(review):
    again, remarks = read_review(review_text(review).encode(), "review.json")
    assert remarks == ()
    return again


def test_the_version_1_file_opens_whole():
    review = read_review(VERSION_1.read_bytes(), "review.json").review
    assert (review.title, review.notes) == ("Serving on 8 GPUs", "Decide between EP and a newer release.")
    plans = [candidate.plan for candidate in review.candidates]
    assert [(plan.model.name, plan.gpu.name, plan.layout.label, str(plan.release)) for plan in plans] == [
        ("MiniMaxAI/MiniMax-M2.5", "RTX PRO 6000 Server", "TP8", "vllm==0.16.0"),
        ("MiniMaxAI/MiniMax-M2.5", "RTX PRO 6000 Server", "TP8 EP8", "vllm==0.16.0"),
        ("acme/tiny-llama", "Lab card", "2× TP2 PP2", "sglang==1.0.1"),
        ("Qwen/Qwen3-30B-A3B", "H100 SXM", "TP4", "vllm==0.35.0"),
    ]
    assert [(candidate.weight, candidate.note) for candidate in review.candidates] == [
        ("experts.gate_up_proj", "What we ran first."),
        ("", "Our choice.\nNo block is cut."),
        ("mlp.down_proj", "Für später: 小さいモデル"),
        ("", ""),
    ]
    refused, chosen, own, what_if = plans
    assert refused.model is load_preset("MiniMax-M2.5")
    assert (refused.status, chosen.status) == ("refused", "aligned")
    assert (own.model.main_format.kind, own.gpu.memory_mib, own.memory_fraction) == ("nvfp4", 24576, 0.8)
    assert (what_if.model.main_format.block, what_if.backends.moe) == ((64, 64), "triton")
    assert (review.view.plan.options, review.view.weight) == (chosen.options, "experts.down_proj")
    assert review.gpus == 16
    assert to_records(review.runs) == version_1()["runs"]
    assert to_records(review.timings) == version_1()["timings"]


def test_a_what_if_comes_back_as_one_and_from_version_1_as_the_changed_config():
    old, new = (
        read_review(path.read_bytes(), "a").review.candidates[3].plan for path in (VERSION_1, VERSION_2)
    )
    assert new.model.base is load_preset("Qwen3-30B-A3B")
    assert new.model.what_if == {"quantize": "fp8_block", "block": (64, 64)}
    assert (old.model.origin, old.model.weights, old.verdict) == ("own", new.model.weights, new.verdict)


def test_the_version_2_file_opens_whole():
    """The browser keeps work as the text of a review, so this is also how kept work comes back."""
    saved = json.loads(VERSION_2.read_text(encoding="utf-8"))
    again = json.loads(review_text(opened(saved).review))
    for old, new in zip(
        [*saved["candidates"], saved["view"]], [*again["candidates"], again["view"]], strict=True
    ):
        assert new["options"].items() >= old.pop("options").items()
        assert new.items() >= {key: old[key] for key in old.keys() - {"result"}}.items()
    for section in ("runs", "timings", "gpus"):
        assert all(
            new.items() >= old.items() for old, new in zip(saved[section], again[section], strict=True)
        )
    assert (again["title"], again["notes"]) == (saved["title"], saved["notes"])


def test_a_pasted_launch_and_what_its_log_showed_come_back():
    review = pasted_review()
    for again in (saved_and_opened(review), read_review(VERSION_3.read_bytes(), "a").review):
        failed, fixed = (each.plan for each in again.candidates[-2:])
        assert failed.verdict.startswith("The log shows that this launch failed: the cache left too little")
        assert failed.command == review.view.plan.command
        assert '/models/Qwen3-32B-FP8 -tp 2 --port "$PORT"' in failed.command
        assert (fixed.starts, fixed.command) == (True, f"{failed.command} --max-num-seqs 256")
        assert failed.fixes()[0].plan.command == fixed.command
        assert failed.replace(requests=4).status == "refused"


def test_a_launch_that_names_the_process_of_another_opens_again():
    script = "vllm serve Qwen/Qwen3-32B-FP8 &\nkill $!\nvllm serve Qwen/Qwen3-32B-FP8 -tp 3 > after-$!.log"
    plan = ss.explain(script).plan
    assert "after-$!.log" in plan.command
    assert saved_and_opened(Review(Candidate(plan), 8)).view.plan.command == plan.command


def test_a_launch_with_other_flags_is_another_candidate():
    one, other = (ss.explain(f"vllm serve Qwen/Qwen3-32B-FP8 --port {port}").plan for port in (1, 2))
    assert (Candidate(one).is_plan(one), Candidate(one).is_plan(other)) == (True, False)


def test_uploads_that_no_plan_uses_are_kept():
    plan = awkward_review().candidates[1].plan
    model, gpu = saved_and_opened(Review(Candidate(minimax()), 8, uploads=(plan.model, plan.gpu))).uploads
    assert (model.name, model.documents, gpu) == (plan.model.name, plan.model.documents, plan.gpu)


def test_a_new_field_needs_a_new_version():
    """Older releases would call the file damaged. Raise VERSION, and commit a sample of the new one."""
    sample = json.loads(VERSION_1.with_name(f"version_{writing.VERSION}.json").read_text(encoding="utf-8"))
    assert set(RUN_FIELDS) == set(sample["runs"][0])
    assert set(TIMING_FIELDS) == set(sample["timings"][0])
    assert {field.name for field in fields(Gpu)} == set(sample["gpus"][0])
    assert set(minimax().options) == {"gpu", *sample["view"]["options"]}


def test_saving_what_was_opened_gives_the_same_text():
    review = awkward_review()
    assert review_text(saved_and_opened(review)) == review_text(review)


@pytest.mark.slow
def test_every_preset_comes_back_as_that_preset():
    for name in presets():
        view = Candidate(ss.plan(name, gpu="h100"))
        plan = saved_and_opened(Review(view, 8)).view.plan
        assert plan.model is load_preset(name)
        assert plan.options == view.plan.options


def test_the_release_is_stored_resolved():
    plan = minimax(engine="sglang")
    stored = json.loads(review_text(Review(Candidate(plan), 8)))["view"]["options"]["engine"]
    assert stored == f"sglang=={plan.release.version}"


def test_the_file_is_strict_json_in_utf8_whatever_the_config_holds():
    extras = {"limit": [-math.inf, math.inf, math.nan], "words": 'NaN "Infinity" \ud800'}
    config = {**minimax().model.documents["config.json"], **extras}
    review = Review(Candidate(minimax().replace(model=ss.load_model(config))), 8)
    json.loads(review_text(review).encode(), parse_constant=pytest.fail)
    config = saved_and_opened(review).view.plan.model.documents["config.json"]
    assert (config["limit"], config["words"]) == ([-math.inf, math.inf, None], extras["words"])


def test_what_could_not_be_opened_is_not_saved(monkeypatch):
    deep = json.loads("[" * 30 + "]" * 30)
    model = model_from_documents({"config.json": {**minimax().model.documents["config.json"], "deep": deep}})
    with pytest.raises(ss.ShardscopeError, match="nested deeper"):
        review_text(Review(Candidate(minimax().replace(model=model)), 8))
    monkeypatch.setattr(writing, "MAX_REVIEW_BYTES", 1000)
    with pytest.raises(ss.ShardscopeError, match="larger than the limit"):
        review_text(awkward_review())


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: f"Here it is:\n```json\n{text}```\n",
        lambda text: json.dumps(json.loads(text), sort_keys=True),
    ],
)
def test_saving_it_another_way_changes_nothing(resave):
    text = review_text(awkward_review())
    assert json.loads(review_text(read_review(resave(text), "r").review)) == json.loads(text)


def test_a_preset_that_has_changed_or_gone_opens_as_it_was_saved():
    changed, gone = version_1(), version_1()
    changed["models"][0]["files"]["config.json"]["intermediate_size"] = 2048
    gone["models"][0]["name"] = "acme/retired"
    plan = opened(changed).review.candidates[0].plan
    assert (plan.model.origin, plan.status) == ("own", "aligned")
    plan = opened(gone).review.candidates[0].plan
    assert (plan.model.origin, plan.model.name, plan.status) == ("own", "acme/retired", "refused")


def test_a_gpu_keeps_its_saved_figures():
    document = version_1()
    document["gpus"][0] = replace(shipped_gpus()["h100"], source="Reworded since.").to_dict()
    assert opened(document).review.view.plan.gpu.shipped
    document["gpus"][0]["memory_mib"] = 1000
    plan = opened(document).review.view.plan
    assert (plan.gpu.shipped, plan.fits) == (False, False)


def test_a_hub_model_keeps_its_revision():
    model = model_from_documents(minimax().model.documents, "acme/model@v2", "hub")
    again = saved_and_opened(Review(Candidate(minimax().replace(model=model)), 8))
    assert "acme/model --revision v2" in again.view.plan.command


def test_an_answer_that_has_changed_is_pointed_out():
    document = json.loads(review_text(Review(Candidate(minimax()), 8, (Candidate(minimax()),))))
    document["candidates"][0] |= {"weight": "renamed"}
    document["candidates"][0]["result"] |= {"status": "padded", "weight_bytes": 36 * 2**30}
    assert opened(document).remarks == (
        "When A was saved, it was padded at 36.0 GiB a rank. By this release's rules it is refined at 27.0 GiB a rank.",
        "A has no weight 'renamed', so its worst weight is drawn.",
    )


@pytest.mark.parametrize("place", ["gpus", "gpu", "options"])
def test_a_path_in_place_of_a_gpu_is_never_read(tmp_path, place):
    profile = tmp_path / "card.json"
    profile.write_text('{"name": "On the server", "sm": 90, "memory_mib": 1}')
    assert minimax(gpu=str(profile)).gpu.name == "On the server"
    document = version_1()
    if place == "gpus":
        document["gpus"][0] = str(profile)
    else:
        (document["view"] if place == "gpu" else document["view"]["options"])["gpu"] = str(profile)
    with pytest.raises(ss.ShardscopeError, match=r"is damaged.*gpu"):
        opened(document)


def test_a_newer_file_says_so_whatever_else_it_holds():
    with pytest.raises(ss.ShardscopeError, match=r"newer Shardscope.*version 99.*Upgrade"):
        opened({"format": "shardscope-review", "version": 99, "boards": []})


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda d: d.pop("candidates"), "`candidates` is missing"),
        (lambda d: d.update(version="1"), "`version` must be a whole number"),
        (lambda d: d.update(version=0), "`version` must be at least 1, not 0"),
        (lambda d: d.update(note=""), "unknown field 'note'"),
        (lambda d: d.update(notes="x" * 20_001), "`notes` is longer than the limit"),
        (lambda d: d.update(candidates=d["candidates"] * 2), "8 entries; the limit is 4"),
        (lambda d: d["candidates"][1]["options"].pop("ep"), r"candidates\[1\].*`ep` is missing"),
        (lambda d: d["candidates"][1]["options"].update(tp=0), r"candidates\[1\].*tp must be"),
        (lambda d: d["candidates"][0].update(model=-1), "`models` has no such entry"),
        (lambda d: d["view"].update(gpu_count=0), "In `view`: `gpu_count` must be at least 1"),
        (lambda d: d["view"]["options"].update(tp=True), "`view.options`: `tp` must be a whole number"),
        (lambda d: d["view"]["options"].update(tp=2.0), "`tp` must be a whole number, not 2.0"),
        (lambda d: d["models"].insert(0, 7), r"`models\[0\]` must be an object, not 7"),
        (lambda d: d["models"][0].update(origin="disk"), "must be 'preset', 'hub' or 'own', not 'disk'"),
        (
            lambda d: d["candidates"][0]["result"].update(status="ok"),
            "`status` must be 'aligned', .*not 'ok'",
        ),
        (lambda d: d["models"][0]["files"]["config.json"].pop("hidden_size"), r"models\[0\].*hidden_size"),
        (lambda d: d["gpus"][1].pop("sm"), r"gpus\[1\].*no `sm`"),
        (lambda d: d["runs"][1].update(output_tok_s="fast"), "Run 2: `output_tok_s`"),
    ],
)
def test_damage_is_named(damage, message):
    document = version_1()
    damage(document)
    with pytest.raises(ss.ShardscopeError, match=rf"^review\.json is damaged\. .*{message}"):
        opened(document)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (VERSION_1.read_bytes()[:3000], "not valid JSON"),
        (b"", "empty"),
        (b'{"architectures": ["LlamaForCausalLM"]}', "a model's config, not a Shardscope review"),
        (b"<!DOCTYPE html><title>Design review</title>", "HTML page"),
    ],
    ids=["cut short", "empty", "config", "report"],
)
def test_other_files_are_named(content, message):
    with pytest.raises(ss.ShardscopeError, match=message):
        read_review(content, "review.json")


@pytest.mark.slow
def test_a_pasted_launch_keeps_the_answer_of_an_engine():
    pasted = ss.explain("vllm serve /models/new -tp 4", model=ss.load_model(UNHEARD_OF), gpu="h100").plan
    pin = Candidate(pasted.written.judged(asked(pasted.written.predicted(pasted), REPLAYING_ENGINE, "vllm")))
    (opened,) = read_review(review_text(Review(pin, 4, (pin,))), "review.json").review.candidates
    assert opened.plan.by_engine
    assert (opened.plan.command, opened.plan.status) == (pin.plan.command, pin.plan.status)
