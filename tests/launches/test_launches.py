# ruff: noqa: E501 (a sample is kept on one line)
"""A pasted command: its verdict, and fixes that keep its wrapper."""

import json
import re

import pytest

import shardscope as ss
from tests.launches.samples import DENSE, MOE, SGLANG, commands, explain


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


def test_a_dockerfiles_image_gives_the_release():
    assert explain(f"FROM vllm/vllm-openai:v0.26.0\nENTRYPOINT {DENSE}").plan.release.version == "0.26.0"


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


def test_ranks_that_cannot_be_placed_are_placed_anew():
    assert commands(explain(f"{DENSE} --nnodes 3")) == {"flags": DENSE}


def test_a_path_that_is_taken_for_a_preset_heads_the_answer():
    assert explain("vllm serve /gone/Qwen3-32B-FP8").summary.startswith(
        "If /gone/Qwen3-32B-FP8 is Qwen/Qwen3-32B-FP8: "
    )
