import pytest
from playwright.sync_api import expect

ERROR = (
    "ValueError: Weight input_size_per_partition = 64 is not divisible by weight quantization block_k = 128."
)


@pytest.fixture
def page(visit):
    visitor = visit(permissions=["clipboard-read", "clipboard-write"]).open(tab="launch")
    visitor.page.visitor = visitor
    return visitor.page


def explain(page, text):
    page.get_by_role("textbox", name="A vllm serve").fill(text)
    page.get_by_role("button", name="Explain").click()
    return page.get_by_role("status", name="Explanation")


def paste(page, text):
    field = page.get_by_role("textbox", name="A vllm serve")
    page.visitor.paste(field, text)
    field.press("Enter")


def test_from_a_log_to_a_command_that_works(page):
    log = (
        "vllm serve Qwen/Qwen3-Next-80B-A3B-Instruct-FP8 \\\n  -tp 8 -ep\n\x1b[36m(Worker_TP1)\x1b[0m "
        + ERROR
    )
    expect(explain(page, log)).to_contain_text("shared_experts.down_proj has 512 / 8 = 64 columns")
    expect(page.get_by_role("status", name="Explanation")).to_contain_text("taken from the controls: vLLM")
    expect(page.visitor.control("Preset")).to_contain_text("Qwen3-Next")
    expect(page.visitor.control("EP")).to_have_text("8")

    fixes = page.get_by_role("table", name="Fixes")
    expect(fixes).to_contain_text("Pad shared_expert_intermediate_size")
    expect(fixes).not_to_contain_text("Expert parallelism")
    fixes.get_by_role("button", name="Apply: TP4 DP2 EP8").click()
    expect(page.visitor.control("DP")).to_have_text("2")
    expect(fixes).to_have_count(0)
    page.get_by_role("button", name="Copy").first.click()
    assert page.evaluate("navigator.clipboard.readText()") == (
        "vllm serve Qwen/Qwen3-Next-80B-A3B-Instruct-FP8 -tp 4 -ep --data-parallel-size 2"
    )
    assert all(page.visitor.boxes("memory", role) for role in ("values", "scales", "copies"))

    expect(explain(page, "CUDA out of memory")).to_contain_text("a GPU ran out of memory")
    answer = explain(page, "vllm serve '/x/<img src=x onerror=alert(1)>' -tp 2")
    expect(answer).to_contain_text(
        "<img src=x onerror=alert(1)> cannot be had. This server reads no local paths"
    )
    expect(page.visitor.control("TP")).to_have_text("4")
    page.visitor.choose("Preset", "Qwen3-32B-FP8")
    answer.get_by_role("button", name="read this launch as Qwen/Qwen3-32B-FP8").click()
    expect(page.locator(".launch code").first).to_have_text(
        "vllm serve '/x/<img src=x onerror=alert(1)>' -tp 2"
    )
    explain(page, "vllm serve 'a -tp 4")
    expect(page.get_by_role("alert")).to_contain_text("is a quote or a bracket left open?")
    expect(page.visitor.control("TP")).to_have_text("2")


def test_a_pasted_launch_and_its_log_survive_a_fix_back_a_reload_and_a_pin(page):
    command = "docker run --gpus 2 -e HF_TOKEN=hunter2 vllm/vllm-openai:v0.26.0 Qwen/Qwen3-32B-FP8 -tp 2 --enable-lora"
    explain(
        page,
        f"{command}\nRuntimeError: CUDA out of memory occurred when warming up sampler with 1024 dummy requests.",
    )
    fix = page.get_by_role("button", name="Apply: At most 256 sequences at once")
    fix.click()
    # The ranked layouts carry the limit too, so their commands do not show that the fix has arrived.
    expect(fix).to_be_hidden()
    expect(page.get_by_text("This launch", exact=True)).to_be_visible()
    expect(page.locator(".launch code").first).to_contain_text("--max-num-seqs 256")
    page.get_by_role("button", name="Take --enable-lora as harmless").click()
    shown, failed = (
        page.locator(".launch code").first,
        page.get_by_text("The log shows that this launch failed").last,
    )
    expect(page.get_by_text("vLLM 0.26.0 loads it").last).to_be_visible()
    page.reload()
    expect(shown).to_contain_text('-e HF_TOKEN="$HF_TOKEN" vllm/vllm-openai:v0.26.0')
    expect(shown).to_contain_text("--enable-lora --max-num-seqs 256")
    page.go_back()
    page.go_back()
    expect(failed).to_be_visible()
    page.visitor.choose("Users at once", "4")
    page.visitor.open_tab("Compare")
    page.get_by_role("button", name="Pin this plan").click()
    expect(page.locator(".kept .summary")).to_contain_text("1 pin")
    page.reload()
    expect(page.get_by_text("It is pinned as A.")).to_be_visible()
    expect(page.locator(".comparison")).to_contain_text("The log shows that this launch failed")
    assert "hunter2" not in page.evaluate(
        "JSON.stringify([{...localStorage}, {...sessionStorage}, location.href])"
    )


def test_a_long_log_is_refused_as_a_paste_and_read_as_a_file(page):
    log = "INFO all is well\n" * 270_000 + ERROR
    paste(page, log[-1_000_000:])
    expect(page.get_by_role("textbox", name="A vllm serve")).to_have_value("[1,000,000 characters pasted]")
    expect(page.get_by_role("status", name="Explanation")).to_contain_text("Rule V-F8L-1")
    paste(page, log)
    expect(page.get_by_role("alert")).to_contain_text("Upload it as a file")
    page.get_by_label("Upload log").set_input_files(
        {"name": "a.log", "mimeType": "text/plain", "buffer": log.encode()}
    )
    expect(page.get_by_role("status", name="Explanation")).to_contain_text("Rule V-F8L-1")


def test_ranked_layouts_and_what_if(page):
    layouts = page.get_by_role("table", name="Layouts")
    expect(layouts.get_by_role("row").nth(1)).to_contain_text("communication")
    page.get_by_role("button", name="Show all").last.click()
    layouts.get_by_role("button", name="TP8 EP8", exact=True).click()
    expect(page.visitor.control("EP")).to_have_text("8")

    page.visitor.choose("Preset", "Qwen2.5-72B")
    page.visitor.choose("Release", "0.35.0")
    page.visitor.choose("Format", "Stored as INT4 1×128")
    page.get_by_role("button", name="Quantize").click()
    answer = page.get_by_role("status", name="What if")
    expect(answer).to_contain_text("29568 / 8 = 3696")
    page.get_by_role("button", name="Nearest sizes").click()
    answer.get_by_role("button", name="Try 29696").click()
    expect(answer).to_contain_text("no scale block is cut")

    page.visitor.follow(page.url)
    expect(answer).to_contain_text("intermediate_size = 29696 and stored as INT4")
    answer.get_by_role("button", name="Back to the real model").click()
    expect(page.visitor.control("Preset")).to_have_text("Qwen2.5-72B")
