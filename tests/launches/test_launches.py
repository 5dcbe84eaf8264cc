# ruff: noqa: E501 (a sample is kept on one line)
"""A pasted launch: its verdict, its log, and fixes that are the user's own command."""

import json
import re

import pytest

import shardscope as ss
from shardscope.launches.caller import Caller
from shardscope.launches.diagnosis import diagnose

MOE = "Qwen/Qwen3-235B-A22B-FP8"
DENSE = "vllm serve Qwen/Qwen3-32B-FP8 -tp 2"
SGLANG = f"sglang serve --model-path {MOE} --tp 4 --context-length 8192"
CUT = "ValueError: The output_size of gate's and up's weight = 192 is not divisible by weight quantization block_n = 128."


def explain(text, engine=None, **options):
    return ss.explain(text, gpu="h100", engine=engine, **options)


def commands(found):
    return {fix.kind: fix.plan.command for fix in reversed(found.fixes())}


@pytest.mark.parametrize(
    "template",
    [
        "VLLM_X=1 nohup vllm serve /data/m -tp 8 --port $PORT --chat-template 'a b'{} > log 2>&1",
        "sudo docker run --gpus all -v /data:/data vllm/vllm-openai:v0.16.0 --model /data/m -tp=8{}",
        "docker run img bash -c 'pip install x && vllm serve /data/m -tp 8 --host \"$(hostname -i)\"{}'",
        "MAX_TOKEN=4096 bash -c 'cd /srv && vllm serve /data/m -tp 8{} > inner 2>&1' > outer",
        "docker run --entrypoint python3 img -m vllm.entrypoints.openai.api_server --model /data/m -tp 8{}",
        "sudo NCCL_DEBUG=INFO numactl -N 0 vllm serve /data/m -tp 8{} 2>&1 | tee ~/'a log' &",
    ],
)
def test_a_fix_changes_only_the_needed_flag(template):
    found = explain(template.format(""), "vllm==0.16.0", model=MOE)
    assert commands(found)["ep"] == template.format(" --enable-expert-parallel")


@pytest.mark.parametrize("steps", ["pip install x || true", "curl x | jq . > t", "if a; then cd b; fi"])
def test_a_fix_marks_where_it_leaves_out_steps_of_an_inner_script(steps):
    found = explain(f"bash -c '{steps}; vllm serve {MOE} -tp 8'", "vllm==0.16.0")
    assert commands(found)["ep"].startswith("bash -c ': PUT_YOUR_EARLIER_STEPS_HERE && vllm serve")


@pytest.mark.parametrize(
    ("launch", "second"),
    [
        ("srun --gres=gpu:8 {}", "srun --gres=gpu:4 {} --port 8001"),
        ("sudo {}", "CUDA_VISIBLE_DEVICES=4,5,6,7 sudo --preserve-env=CUDA_VISIBLE_DEVICES {} --port 8001"),
        (
            "sudo bash -c '{} > log'",
            "sudo bash -c 'export CUDA_VISIBLE_DEVICES=4,5,6,7 && {} --port 8001 > log.1'",
        ),
        ("{} --uds /a.sock", "CUDA_VISIBLE_DEVICES=4,5,6,7 {} --uds /a.sock.1 --port 8001"),
    ],
)
def test_each_replica_gets_its_own_gpus_and_files_behind_any_wrapper(launch, second):
    fix = commands(explain(launch.format(f"vllm serve {MOE} -tp 8"), "vllm==0.16.0"))["tp"]
    assert fix.splitlines()[-1] == second.format(f"vllm serve {MOE} -tp 4")
    assert explain(fix, "vllm==0.16.0").plan.starts


def test_a_fix_leaves_another_servers_gpu_alone():
    other = "CUDA_VISIBLE_DEVICES=0 vllm serve Qwen/Qwen3-32B-FP8 --port 8001 &"
    found = explain(f"{other}\nCUDA_VISIBLE_DEVICES=1 vllm serve Qwen/Qwen3-32B-FP8 -tp 2", "vllm==0.35.0")
    assert commands(found)["flags"].startswith("CUDA_VISIBLE_DEVICES=1,2 ")


def test_replicas_take_the_users_gpus_and_count_up_from_their_port():
    found = explain(
        f"CUDA_VISIBLE_DEVICES=7,6,5,4,3,2,1,0 vllm serve {MOE} -tp 8 --port 9000", "vllm==0.16.0"
    )
    assert commands(found)["tp"] == (
        f"CUDA_VISIBLE_DEVICES=7,6,5,4 vllm serve {MOE} -tp 4 --port 9000 &\n"
        f"CUDA_VISIBLE_DEVICES=3,2,1,0 vllm serve {MOE} -tp 4 --port 9001"
    )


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


def test_a_full_context_that_does_not_fit_stops_the_users_own_command():
    command = "vllm serve nvidia/Llama-3.3-70B-Instruct-FP8"
    found = explain(command)
    assert (found.plan.starts, found.plan.command) == (False, command)
    assert commands(found)["context"].startswith(f"{command} --max-model-len ")
    assert explain(f"{command} --max-model-len auto").plan.starts


@pytest.mark.parametrize(
    "flags",
    ["-q mxfp4", "-q fp8_per_channel", "--quantization-config.linear x", "--model-impl transformers", "--dtype float32",
     "--cpu-offload-gb 20", "--config gone.yaml", "--moe-backend aiter", "--hf-overrides '{\"num_hidden_layers\": 2}'"],
)  # fmt: skip
def test_no_verdict_where_other_weights_would_load(flags):
    found = explain(f"vllm serve Qwen/Qwen3-32B {flags}")
    assert (found.plan.status, found.plan.replace(tp=2).status) == ("unknown", "unknown")
    assert flags.split()[-1 if "gone" in flags else 0] in found.summary


def test_a_method_that_contradicts_the_checkpoint_is_refused():
    assert explain(f"{DENSE} -q fp8").plan.starts
    found = explain(f"{DENSE} -q awq")
    assert (found.plan.status, commands(found)) == ("refused", {"flags": DENSE})


def test_the_marlin_variable_holds_only_while_the_release_reads_it():
    command = f"VLLM_TEST_FORCE_FP8_MARLIN=1 {DENSE}"
    assert explain(command, "vllm==0.28.0").plan.backends.linear == "marlin"
    found = explain(command, "vllm==0.29.0")
    assert found.plan.backends.linear == "auto"
    assert "ignores VLLM_TEST_FORCE_FP8_MARLIN" in found.notes[0]


def test_flags_that_sglang_removed():
    command = f"{SGLANG} --dp 2 --enable-dp-attention --disable-cuda-graph"
    assert explain(command).plan.release.version == "0.5.23"
    found = explain(command, "sglang==1.0.1")
    assert found.plan.status == "refused"
    assert (
        commands(found)["flags"]
        == f"{SGLANG} --attn-dp-size 2 --disable-decode-cuda-graph --disable-prefill-cuda-graph"
    )


@pytest.mark.parametrize(
    ("name", "why"), [("/gone/m", "no such path"), ("org/gated", "switched off"), ("$M", "variable")]
)
def test_a_model_that_cannot_be_had_is_asked_for(name, why):
    found = explain(f"vllm serve {name} -tp 2")
    assert (found.plan, found.explained) == (None, False)
    assert why in found.summary
    assert "config.json" in found.notes[0]


def test_a_local_model_is_read_even_under_a_presets_name(tmp_path):
    (folder := tmp_path / "Qwen3-32B-FP8").mkdir()
    (folder / "config.json").write_text(json.dumps(ss.load_model("Llama-3.1-8B").documents["config.json"]))
    assert explain(f"vllm serve {folder}").plan.model.architecture == "LlamaForCausalLM"
    assert explain(f"vllm serve a/b --hf-config-path {folder}").plan.model.architecture == "LlamaForCausalLM"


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


def test_a_longer_context_that_the_command_allows():
    command = f"{DENSE} --max-model-len 131072"
    yarn = (
        '"rope_parameters": {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32768}'
    )
    assert explain(command).plan.starts is False
    assert explain(f"VLLM_ALLOW_LONG_MAX_MODEL_LEN=1 {command}").plan.starts
    assert explain(f"{command} --hf-overrides '{{{yarn}}}'", "vllm==0.29.0").plan.starts
    found = explain(f"{command} --hf-overrides '{{{yarn}}}'", "vllm==0.30.0")
    assert (found.plan.starts, '"max_position_embeddings": 131072' in found.notes[0]) == (False, True)
    assert explain(f"{command} --hf-overrides '{{{yarn}, \"max_position_embeddings\": 131072}}'").plan.starts


def test_no_refusal_of_a_weight_that_a_flag_splits_otherwise():
    command = "sglang serve --model-path moonshotai/Kimi-K2-Instruct --tp 32 --attn-dp-size 32 --ep 32 --moe-a2a-backend deepep"
    assert explain(command).plan.status == "refused"
    found = explain(f"{command} --moe-dense-tp-size 1")
    assert (found.plan.status, "--moe-dense-tp-size" in found.summary) == ("unknown", True)


def test_fewer_gpus_than_ranks():
    found = explain(f"CUDA_VISIBLE_DEVICES=0 {DENSE}")
    assert (found.plan.starts, commands(found)) == (False, {"flags": f"CUDA_VISIBLE_DEVICES=0,1 {DENSE}"})
    assert explain(f"CUDA_VISIBLE_DEVICES=0 {DENSE} --nnodes 2").plan.starts
    pod = f"containers:\n- command: {DENSE.split()}\n  resources: {{limits: {{nvidia.com/gpu: 1}}}}"
    assert "its container gives it 1 of the 2 GPUs" in explain(pod).summary
    assert commands(explain(pod))["flags"].startswith(
        "# In the manifest, set the GPUs of each container to 2.\n"
    )


def test_each_node_of_a_fix_gets_its_own_rank():
    command = "sglang serve --model-path moonshotai/Kimi-K2-Instruct --tp 32 --nnodes 4 --node-rank 3"
    script = commands(ss.explain(command, gpu="h200"))["tp"]
    assert re.findall(r"--node-rank (\d)", script) == ["0", "1", "0", "1"]


@pytest.mark.parametrize("line", ["non-default args: {'model': 'Qwen/Qwen3-32B', 'ho", "server_args=ServerArgs(model_path='Qwen/Qwen3-32B', ho"])  # fmt: skip
def test_no_verdict_from_a_line_that_ends_before_the_sizes(line):
    assert "cut off" in explain(line).summary


def test_a_dockerfiles_image_gives_the_release():
    assert explain(f"FROM vllm/vllm-openai:v0.26.0\nENTRYPOINT {DENSE}").plan.release.version == "0.26.0"


def test_a_bare_assertion_is_quoted_with_its_statement():
    assert (
        explain(f"{DENSE}\n    assert a < b\nAssertionError").unexplained == "AssertionError, at assert a < b"
    )


def test_a_launch_whose_kernel_failed_after_loading_does_not_pass():
    command = "vllm serve Qwen/Qwen3-235B-A22B-GPTQ-Int4 -tp 8"
    found = ss.explain(f"{command}\nRuntimeError: size_k must divisible by BLOCK_SIZE_K", gpu="a100")
    assert (found.plan.starts, commands(found)["ep"]) == (False, f"{command} --enable-expert-parallel")


def test_an_fp8_cache_is_the_only_change_that_it_needs():
    error = "max seq len (40960), (5.0 GiB KV cache is needed, which is larger than the available KV cache memory (3.0 GiB)."
    found = explain(f"{DENSE}\nValueError: {error}")
    assert commands(found)["cache"] == f"{DENSE} --kv-cache-dtype fp8"
    assert "The log states 3.0 GiB for the KV cache" in " ".join(found.notes)


def test_the_options_hold_the_releases_memory_fraction():
    for command in (DENSE, "vllm serve /gone/m"):
        assert explain(command, "vllm==0.16.0").options["memory_fraction"] == 0.9
    found = explain(SGLANG)
    assert found.to_dict()["options"]["memory_fraction"] == found.plan.memory_fraction
    assert "memory_fraction" not in explain("sglang serve --model-path /gone/m").options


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


def test_ranks_that_cannot_be_placed_are_placed_anew():
    assert commands(explain(f"{DENSE} --nnodes 3")) == {"flags": DENSE}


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


def test_a_path_that_is_taken_for_a_preset_heads_the_answer():
    assert explain("vllm serve /gone/Qwen3-32B-FP8").summary.startswith(
        "If /gone/Qwen3-32B-FP8 is Qwen/Qwen3-32B-FP8: "
    )
