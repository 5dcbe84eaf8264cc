# ruff: noqa: E501 (a sample is kept on one line)
"""What a log shows of its launch, and the fixes for that."""

import json
import re

import pytest

import shardscope as ss
from shardscope.launches.caller import Caller
from shardscope.launches.diagnosis import diagnose
from tests.launches.samples import CUT, DENSE, MOE, SGLANG, commands, explain


def test_the_launch_that_failed_is_never_offered():
    for version in ("0.26.0", "0.35.0"):
        command = f"vllm serve {MOE} -tp 8"
        offered = [
            (fix.plan.command, fix.plan.release.number)
            for fix in explain(f"{command}\n{CUT}", f"vllm=={version}").fixes()
        ]
        assert offered
        assert all(
            release > tuple(map(int, version.split("."))) for text, release in offered if text == command
        )


@pytest.mark.parametrize(
    ("command", "error", "rule", "fix"),
    [
        (DENSE, "The model's max seq len (32768) is larger than the maximum number of tokens that can be stored in KV cache (7344).", "LOG-CONTEXT", "--max-model-len 7344"),
        (f"{DENSE} --gpu-memory-utilization 0.5", "ValueError: No available memory for the cache blocks.", "LOG-CACHE", "--gpu-memory-utilization 0.95"),
        (SGLANG, "leave no GPU memory for the KV cache under x. Raise --mem-fraction-static above 0.900", "LOG-CACHE", "--mem-fraction-static 0.95"),
        (DENSE, "max_num_seqs (1024) exceeds available Mamba cache blocks (300)", "LOG-STATES", "--max-num-seqs 300"),
        (f"{DENSE} --max-model-len 99999", "User-specified max_model_len (99999) is greater than the derived max_model_len (max_position_embeddings=40960.0 or", "LOG-LENGTH", "--max-model-len 40960"),
        (DENSE, "Free memory on device cuda:0 (40.0/80.0 GiB) on startup is less than desired", "LOG-BUSY", "--gpu-memory-utilization 0.49"),
        (DENSE, "Traceback (most recent\n in capture_model\ntorch.OutOfMemoryError: CUDA out of memory.", "LOG-OOM", "--gpu-memory-utilization 0.9"),
        (DENSE, "Traceback (most recent\n in load_model\ntorch.OutOfMemoryError: CUDA out of memory.", "LOG-OOM", "-tp 4"),
        (f"{DENSE} --linear-backend triton", "RuntimeError: CUDA error: no kernel image is available", "LOG-GPU", DENSE),
        (f"vllm serve {MOE} -tp 4", "RuntimeError: Invalid thread config: thread_k = -1", "LOG-MARLIN", "--enable-expert-parallel"),
        (f"{DENSE} --old 1", "vllm: error: unrecognized arguments: --old 1", "LOG-FLAG", DENSE),
        (DENSE, "Please pass the argument `trust_remote_code=True` to allow", "LOG-CODE", "--trust-remote-code"),
        (f"{DENSE} -q awq", "specified in the model config (fp8) does not match the quantization method", "LOG-METHOD", DENSE),
        (f"{DENSE} --kv-cache-dtype fp8", "ValueError: No valid attention backend found for cuda", "LOG-ATTENTION", DENSE),
        (DENSE, "KeyError: 'layers.3.mlp.gate.weight_scale'", "LOG-NAME", None),
        (DENSE, "World size (2) is larger than the number of available GPUs (1)", "LOG-COUNT", None),
        (DENSE, "model type `new` but Transformers does not recognize this architecture", "LOG-MODEL", None),
        (DENSE, "    assert num_cache_lines >= batch\nAssertionError", "LOG-STATES", None),
        (DENSE, "ptxas fatal : Value 'sm_121a' is not defined for option 'gpu-name'", "LOG-GPU", None),
        (DENSE, "ValueError: Following weights were not initialized from checkpoint: {'a'}", "LOG-NAME", None),
        (DENSE, "Reason: OOMKilled", "LOG-HOST", None),
        (DENSE, "systemd[1]: llm.service: Failed with result 'oom-kill'.", "LOG-HOST", None),
        (DENSE, "ValueError: with the model's max seq len (40960),\n5.0 GiB KV cache is needed, which is larger than the available KV\ncache memory (1.0 GiB). The estimated maximum model\nlength is 8192.", "LOG-CONTEXT", "--max-model-len 8192"),
        (DENSE, "Free memory on device cuda:0 (40.0/80.0 GiB) on startup is less than the engine's budget", "LOG-BUSY", "--gpu-memory-utilization 0.49"),
        (DENSE, "ERROR Failed to load model - not enough GPU memory.", "LOG-OOM", "-tp 4"),
        (f"{DENSE} --attention-backend FLASHINFER", "NotImplementedError: this does not support attention sinks", "LOG-ATTENTION", DENSE),
        (DENSE, "RuntimeError: The MoE kernel does not support current device sm_120", "LOG-GPU", None),
        (DENSE, "AssertionError: param_data.shape=torch.Size([4]), loaded_weight.shape=torch.Size([8])", "LOG-SHAPE", None),
    ],
)  # fmt: skip
def test_a_failure_gets_its_cause_and_a_fix(command, error, rule, fix):
    found = explain(f"{command}\n{error}")
    assert (found.findings[0].rule, found.plan.starts) == (rule, False)
    assert found.notes[0].startswith("To mend it")
    assert found.fixes()[0].plan.command.endswith(fix) if fix else not found.fixes()


@pytest.mark.parametrize(
    "error",
    ["Segmentation fault (core dumped)", "NotImplementedError", "bash: vllm: command not found", "Fatal Python error: Aborted",
     "[rank1]:[E0102 03:04:05] Watchdog caught collective operation timeout", "docker: Error response from daemon: no such image",
     "RuntimeError: Log at DEBUG to see why", "ERROR 无法打开这个模型的权重文件", "CUDA error (kernel.h:1): invalid argument", "ERROR 01-02 03:04:05 [a.py:1] could not open it",
     "(Worker pid=1) ERROR 01-02 03:04:05 [a.py:1] Bad things",
     "Traceback (most recent call last):\n  in forward\nRuntimeError: The size of tensor a (1) must match the size of tensor b (2)"],
)  # fmt: skip
def test_an_unknown_error_heads_the_answer(error):
    found = explain(f"{DENSE}\n{error}\nRuntimeError: Engine core initialization failed.")
    assert not found.explained
    assert found.summary.endswith(error[-10:])
    assert "loads it" not in json.dumps(found.to_dict())


@pytest.mark.parametrize(
    "log",
    [f"DEBUG {CUT}", f"WARNING 01-02 {CUT} Falling back.", 'echo "Error: no GPU"', "except ValueError:", "## Error", "export VLLM_LOGGING_LEVEL=ERROR A=1",
     "# it fails at TP3", 'wait || log "the server died"', "sleep 1  # or it hangs", "Write-Error 'no docker'", "curl --fail x",
     "ERROR ImportError: no triton\nINFO Application startup complete."],
)  # fmt: skip
def test_these_are_no_failures(log):
    assert "loads it" in explain(f"{DENSE}\n{log}").summary


def test_a_log_that_ends_in_waiting_is_not_answered_with_good_news():
    waiting = "INFO 01-02 03:04:05 [a.py:1] No available shared memory broadcast block found in 60 seconds."
    assert not explain(f"{DENSE}\n{waiting}").explained
    assert "loads it" in explain(f"{DENSE}\n{waiting}\nINFO Application startup complete.").summary


def test_the_cause_of_a_validation_error_is_quoted():
    found = explain(f"{DENSE}\n(pid=1) ValidationError: 1 validation error for X\n(pid=1)   Value error, no good. [type=y]")  # fmt: skip
    assert found.summary.endswith("1 validation error for X: no good.")


def test_a_restart_does_not_hide_the_failure():
    start = "INFO 01-02 03:04:05 [a.py:1] non-default args: {'model': 'Qwen/Qwen3-32B-FP8', 'tensor_parallel_size': 2}\n"
    assert explain(f"{start}OSError: full\n{start}").unexplained == "OSError: full"
    assert explain(f"{start}OSError: full\n{start.replace(': 2', ': 4')}").plan.starts


def test_a_script_that_waits_for_the_start_has_not_started():
    assert explain(f'{DENSE} -tp 3 &\nuntil grep "Application startup complete" log').plan.starts is False


def test_the_logs_figure_mends_it_even_where_the_assumed_release_would_not_load():
    command = f"vllm serve {MOE} -tp 8"
    found = explain(f"{command}\nValueError: max seq len (40960) is larger than the KV cache (4096)", "vllm==0.26.0")  # fmt: skip
    assert commands(found)["context"] == f"{command} --max-model-len 4096"
    assert command not in commands(found).values()


def test_a_lack_of_memory_is_not_offered_as_the_cure_for_another_failure():
    assert not explain("vllm serve nvidia/Llama-3.3-70B-Instruct-FP8\nRuntimeError: no kernel image is available").fixes()  # fmt: skip


@pytest.mark.parametrize("line", ["non-default args: {'model': 'Qwen/Qwen3-32B', 'ho", "server_args=ServerArgs(model_path='Qwen/Qwen3-32B', ho"])  # fmt: skip
def test_no_verdict_from_a_line_that_ends_before_the_sizes(line):
    assert "cut off" in explain(line).summary


def test_a_bare_assertion_is_quoted_with_its_statement():
    assert (
        explain(f"{DENSE}\n    assert a < b\nAssertionError").unexplained == "AssertionError, at assert a < b"
    )


def test_a_launch_whose_kernel_failed_after_loading_does_not_pass():
    command = "vllm serve Qwen/Qwen3-235B-A22B-GPTQ-Int4 -tp 8"
    found = ss.explain(f"{command}\nRuntimeError: size_k must divisible by BLOCK_SIZE_K", gpu="a100")
    assert (found.plan.starts, commands(found)["ep"]) == (False, f"{command} --enable-expert-parallel")


def test_a_long_log_is_read_to_its_end():
    routine = "".join(f"INFO 01-02 03:04:05 [a.py:1] Running: {count} reqs\n" for count in range(20_000))
    found = explain(f"{routine}vllm serve {MOE} -tp 8\n{routine}{CUT}")
    assert (found.findings[0].weight, found.plan.layout.tp) == ("experts.gate_up_proj", 8)


def test_a_log_of_a_start_outranks_the_rules():
    found = explain(f"vllm serve {MOE} -tp 8\nINFO Application startup complete.", "vllm==0.16.0")
    assert "the log shows that it started" in found.summary


@pytest.mark.parametrize(
    "log",
    ["INFO 05-30 22:46:52 [loggers.py:271] Engine 000: Avg generation throughput: 22.9 tokens/s",
     'INFO:     127.0.0.1:5 - "POST /v1/chat/completions HTTP/1.1" 200 OK',
     "INFO 01-01 00:00:00 [a.py:1] Maximum concurrency for 40,960 tokens per request: 7.79x",
     "INFO: Application startup complete.\nValueError: the prompt is too long",
     "INFO: Application startup complete.\ntorch.OutOfMemoryError: CUDA out of memory."],
)  # fmt: skip
def test_a_server_that_got_further_than_the_rules_allow_is_not_told_that_it_cannot(log):
    command = "vllm serve Qwen/Qwen3-32B --gpu-memory-utilization 0.5"
    assert "does not fit" in explain(command).summary
    assert not re.search(
        "does not fit|will not start|refuses", json.dumps(explain(f"{command}\n{log}").to_dict())
    )


@pytest.mark.parametrize(
    "words", ["It repeats the same token.", "Silent output corruption", "The answers are all wrong"]
)
def test_garbage_is_not_answered_with_a_kernel_that_alters_the_weights_too(words):
    found = explain(f"vllm serve MiniMaxAI/MiniMax-M2.5 -tp 8\n{words}")
    assert (found.findings[0].rule, found.fixes()[0].kind) == ("LOG-GARBLED", "ep")
    assert "Give the command" in explain(words).notes[0]


def test_the_last_launch_counts_but_not_a_mere_suggestion():
    first, second = f"vllm serve {MOE} -tp 8\n{CUT}\n", f"vllm serve {MOE} -tp 4\n"
    assert explain(first + second).plan.layout.tp == 8
    found = explain(f"{first}{second}INFO Application startup complete.")
    assert (found.findings, found.plan.layout.tp) == ((), 4)


def test_a_server_that_is_up_is_not_refused_for_a_back_end_that_only_a_fork_has():
    settings = "{'model': 'Qwen/Qwen3-30B-A3B-FP8', 'moe_backend': 'b12x', 'some_flag_of_the_fork': 1}"
    found = explain(f"INFO non-default args: {settings}\nINFO: Application startup complete.", "vllm==0.20.2")
    assert (found.plan.starts, "the log shows that it started" in found.summary) == (None, True)


def test_garbage_gets_what_can_cause_it_and_a_launch_without_that():
    command = "vllm serve MiniMaxAI/MiniMax-M2.5 -tp 8 --trust-remote-code"
    found = ss.explain(
        f"{command} --kv-cache-dtype fp8\nIt's up, but every answer is gibberish.", gpu="rtx-pro-6000"
    )
    assert (found.plan.status, found.plan.starts) == ("unsafe", False)
    assert re.search("experts.gate_up_proj .*; the cache is FP8", found.summary)
    assert commands(found)["cache"] == command
    assert commands(found)["ep"].endswith("--enable-expert-parallel")
    assert explain(f"{DENSE}\nPython's garbage collector is off.").plan.starts


@pytest.mark.parametrize(
    ("command", "error", "given", "withheld"),
    [
        (f"{DENSE} --kv-cache-dtype fp8", "max seq len (40960), 5.0 GiB KV cache is needed, which is larger than (1.0 GiB)", "--max-model-len", "FP8"),
        (DENSE, "RuntimeError: Invalid thread config: thread_k = -1", "lower TP", "expert"),
        (DENSE, "RuntimeError: no kernel image is available", "another release", "on auto"),
        (f"{DENSE} --gpu-memory-utilization 0.99", "ValueError: No available memory for the cache blocks.", "more GPUs", "raise"),
    ],
)  # fmt: skip
def test_advice_that_cannot_apply_is_not_given(command, error, given, withheld):
    advice = explain(f"{command}\n{error}").notes[0]
    assert (given in advice, withheld in advice) == (True, False)


def test_a_model_that_a_log_names_is_not_replaced_by_the_one_on_screen():
    caller = Caller(on_screen=ss.plan("MiniMax-M2.5", gpu="h100", tp=8, engine="vllm==0.16.0"))
    assert diagnose(f"INFO Starting to load model {MOE}...\n{CUT}", caller).plan.model.name == MOE
