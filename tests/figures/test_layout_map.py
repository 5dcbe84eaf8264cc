import re

from bs4 import BeautifulSoup

import shardscope as ss
from shardscope.advice.grid import layout_grid
from shardscope.figures.layouts import MOST_LINES, layout_map
from shardscope.measurements.schema import runs_frame
from tests.review.samples import run

MINIMAX = "MiniMaxAI/MiniMax-M2.5"


def drawn(model=MINIMAX, gpus=8, runs=(), tokens=64, detailed=True, **options):
    plan = ss.plan(model, **{"gpu": "rtx-pro-6000", "tp": 8, "engine": "vllm==0.16.0", **options})
    return layout_map(plan, gpus, runs=runs_frame(runs), tokens=tokens, detailed=detailed)


def draw(*arguments, **options):
    return BeautifulSoup(str(drawn(*arguments, **options).html), "html.parser")


def lines(page):
    return {line["data-layout"]: line for line in page.select("tbody")}


def words(element):
    return " ".join(element.get_text(" ").split())


def cells(page, layout):
    return [words(cell) for cell in lines(page)[layout].select("td")]


def faults(page, layout):
    return {words(each): each["data-status"] for each in lines(page)[layout].select("[data-status]")}


def test_only_the_weights_at_fault_take_ink():
    page = draw()
    assert faults(page, "TP8") == {"experts.gate_up_proj": "refused", "experts.down_proj": "refused"}
    assert faults(page, "TP6")["self_attn.qkv_proj"] == "refused"
    for layout in ("TP4", "TP8 EP8"):
        assert (lines(page)[layout]["data-status"], cells(page, layout)[0]) == ("aligned", "")
    assert len(lines(page)) == 19


def test_a_layout_that_loads_but_does_not_fit_says_so():
    assert cells(draw(), "TP2 EP2")[0] == "✕ too big"


def test_every_button_has_its_layout_and_weight():
    for detailed in (False, True):
        found = drawn(detailed=detailed)
        assert set(re.findall(r'data-action="(.*?)"', found.html)) <= set(found.choices)
    layout, weight = found.choices["TP7 EP7|self_attn.o_proj"]
    assert (layout.label, weight) == ("TP7 EP7", "self_attn.o_proj")


def test_a_published_figure_has_its_source_and_concurrency_and_the_next_one_stands_below():
    page = draw(detailed=False)
    about = lines(page)["TP4"].select_one(".speed")["title"]
    assert "Near match" in about
    assert "Published: " in about
    assert cells(page, "TP4")[-2:] == ["84*", "published, concurrency 1"]
    assert "no layout given" in words(page)
    assert "2,500+ tok/s*" in words(page)


def test_replicas_and_dp_are_shown_and_what_fails_on_heads_is_one_click_off():
    page = draw(detailed=False)
    assert list(lines(page)) == [
        *("TP1", "TP2", "TP2 EP2", "TP4", "TP4 EP4", "TP8", "TP8 EP8"),
        *("2× TP4", "TP4 DP2 EP8", "TP2 DP4 EP8", "TP1 DP8 EP8"),
    ]
    assert "Heads do not divide: TP3 TP5 TP6 TP7" in words(page)
    assert "8 KV heads" in page.select_one("[data-action=TP6]")["title"]
    assert "TP6" in lines(draw(tp=6, detailed=False))
    assert list(lines(draw(tp=2, dp=4, ep=8, detailed=False))) == list(lines(page))


def test_too_many_layouts_keep_the_current_one_and_none_vanishes_unsaid():
    options = {"gpu": "h200", "engine": "sglang", "tp": 32}
    some, every = (draw("DeepSeek-R1", gpus=64, detailed=detailed, **options) for detailed in (False, True))
    assert list(lines(every)) == [
        each.layout.label for each in layout_grid(ss.plan("DeepSeek-R1", **options), 64)
    ]
    assert len(lines(some)) == MOST_LINES
    assert lines(some)["TP32"]["aria-current"] == "true"
    on_heads = [label for label in lines(every) if re.match(r"TP(3|5|6|7|12|24)\b", label)]
    assert f"no room for {len(lines(every)) - len(on_heads) - MOST_LINES} more" in words(some)


def test_a_layout_that_starts_has_its_price():
    page = draw()
    assert cells(page, "TP8 EP8")[2:5] == ["313 µs*", "169–313 µs", "381 MiB"]
    assert cells(page, "TP8")[1:5] == ["26.9", "", "", ""]
    assert "with 64 tokens" in words(page)
    assert "2 × all-reduce" in lines(page)["2× TP4"].select_one("td[title]")["title"]
    assert "24.6% padding" in cells(draw(engine="vllm", moe_backend="deep_gemm", tokens=2048), "TP8")[4]


def test_the_winner_stands_out_with_the_spread_between_runs():
    runs = [run(output_tok_s=value) for value in (900.0, 1000.0, 950.0)]
    runs += [run(tp=4, replicas=2, output_tok_s=value) for value in (1140.0, 1200.0, 1100.0)]
    page = draw(engine="vllm==0.35.0", runs=runs, detailed=False)
    assert cells(page, "2× TP4")[-2:] == ["★ 1,140", "imported, concurrency 64, 1,100–1,200 in 3 runs"]
    assert cells(page, "TP8")[-2:] == ["950", "imported, concurrency 64, 900–1,000 in 3 runs"]
    assert "★ 2× TP4: fastest by 20.0%" in words(page)
    close = draw(engine="vllm==0.35.0", runs=[*runs, run(output_tok_s=1150.0)])
    assert "★" not in words(close)
    assert "within the spread between runs" in words(close)


def test_a_figure_from_a_patched_engine_is_marked_and_never_beside_a_refused_layout():
    page = draw(
        "NVIDIA-Nemotron-3-Nano-30B-A3B-FP8", gpu="h100", tp=4, engine="vllm==0.26.0", moe_backend="marlin"
    )
    assert lines(page)["TP4"]["data-status"] == "refused"
    assert "18,865" not in words(lines(page)["TP4"])
    assert "18,865 tok/s† TP4, patched engine" in words(page)
    page = draw(engine="vllm==0.35.0", runs=[run(output_tok_s=900.0, caveat="speculative decoding")])
    assert "900† speculative decoding" in words(lines(page)["TP8"])


def test_a_pipeline_shows_its_fullest_gpu():
    plan = ss.plan("deepseek-ai/DeepSeek-R1", gpu="h200", engine="sglang", tp=8, pp=2)
    assert plan.weight_bytes < plan.memory.fullest.total
    assert f"<td>{plan.memory.fullest.total / 2**30:.1f}</td>" in layout_map(plan, 16).html


def test_times_per_token_do_not_stand_under_tokens_a_second():
    page = layout_map(ss.plan("Qwen/Qwen3-32B", gpu="h100", tp=2), 8, detailed=False).html
    assert ("ms/token" in page, ">Measured</th>" in page, ">tok/s</th>" in page) == (True, True, False)
