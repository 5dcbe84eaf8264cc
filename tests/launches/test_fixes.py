# ruff: noqa: E501 (a sample is kept on one line)
"""A fix is the user's own launch, and read again it gets the verdict that it promised."""

import random
import shlex

import pytest

import shardscope as ss
from shardscope.launches.caller import Caller
from shardscope.launches.diagnosis import diagnose, diagnose_launch, launches_with_evidence
from shardscope.launches.fixes import layouts_for

SMALL, MOE = "Qwen/Qwen2.5-7B-Instruct-AWQ", "Qwen/Qwen3-235B-A22B-FP8"
MODELS = [
    SMALL,
    MOE,
    "MiniMaxAI/MiniMax-M2.5",
    "moonshotai/Kimi-K2.5",
    "nvidia/Llama-3.3-70B-Instruct-FP8",
    "Qwen/Qwen3-Next-80B-A3B-Instruct-FP8",
]
FLAGS = {
    "vllm": ["-pp 2", "-ep", "-dp 2", "-dp 2 --data-parallel-size-local 2", "--max-model-len 8K", "--max-model-len auto", "--swap-space 4", "-q awq",
             "--kv-cache-dtype fp8", "--gpu-memory-utilization=0.8", "--moe-backend marlin", "--port 9000", "--api-key k", "--enable-lora", "--max-num-seqs 64",
             "--nnodes 2", "--nnodes 3 --node-rank 1", "--distributed-executor-backend ray", "--distributed-executor-backend uni"],
    "sglang": ["--pp-size 2", "--ep 2", "--dp 2 --enable-dp-attention", "--disable-cuda-graph", "--context-length 8192", "--mem-frac 0.7", "--port 9000"],
}  # fmt: skip
WRAPPERS = [
    "{program} {arguments}",
    "CUDA_VISIBLE_DEVICES=4,5,6,7 nohup {program} {arguments} > log 2>&1 &",
    "docker run --name a --gpus 2 -p 80:9000 -e HF_TOKEN=t --entrypoint '' {image} {program} {arguments}",
    "docker run --gpus all --entrypoint bash {image} -c 'export A=1; {program} {arguments}'",
    "containers:\n- image: {image}\n  command: [sh, -c, '{program} {arguments}']\n  resources: {{limits: {{nvidia.com/gpu: 4}}}}",
    "#SBATCH --gres=gpu:4\n{program} {arguments}",
    "srun --gres=gpu:8 {program} {arguments}",
    "sudo {program} {arguments}",
    "env -i HOME=/a {program} {arguments}",
    "sudo bash -c 'cd /a; {program} {arguments} > log'",
]
RELEASES = {"vllm": ["0.16.0", "0.26.0", "0.35.0"], "sglang": ["0.5.23", "1.0.1", "0.5.10"]}


def random_launch(chance):
    engine = chance.choice(["vllm", "vllm", "sglang"])
    version, model, tp = (
        chance.choice(RELEASES[engine]),
        chance.choice(MODELS),
        chance.choice([1, 2, 4, 6, 8, 8, 16]),
    )
    arguments = [model, f"-tp {tp}"] if engine == "vllm" else [f"--model-path {model} --tp {tp}"]
    arguments += chance.sample(FLAGS[engine], chance.randrange(4))
    image = f"{'vllm/vllm-openai' if engine == 'vllm' else 'lmsysorg/sglang'}:v{version}"
    text = chance.choice(WRAPPERS).format(
        program=f"{engine} serve", arguments=" ".join(arguments), image=image
    )
    return text, f"{engine}=={version}", chance.choice(["h100", "h200", "rtx-pro-6000"])


def at_the_gate(plan):
    """A command in a container has to name its release itself."""
    engine = None if "docker" in plan.command else str(plan.release)
    caller = Caller(plan.model, plan.gpu, engine, is_gate=True)
    ((evidence, commands),) = launches_with_evidence(plan.command, caller)
    return diagnose_launch(evidence, commands, caller).plan


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 4])
def test_every_fix_read_again_gets_the_verdict_that_it_promised(seed):
    chance, count = random.Random(seed), 0
    for _ in range(30):
        text, engine, gpu = random_launch(chance)
        try:
            found = ss.explain(text, gpu=gpu, engine=engine)
        except ss.ShardscopeError:  # Its sizes do not divide.
            continue
        assert found.plan, text
        for plan in (fix.plan for fix in found.fixes()):
            again, count = at_the_gate(plan), count + 1
            promised, given = (
                (p.layout, p.release, p.backends, p.status, p.works, p.weight_bytes) for p in (plan, again)
            )
            assert given == promised, f"{text}\n{plan.command}\n{again.verdict}"
    assert count > 30


def fixes(text, **options):
    return {fix.kind: fix.plan.command for fix in reversed(ss.explain(text, gpu="h100", **options).fixes())}


@pytest.mark.parametrize(
    "value", ['{"enable_thinking": false}', '{"a": ["-b", "$(id)", "<b>", "%OFF%", "\\\\$KEY", "it\'s"]}']
)
def test_a_value_keeps_its_text_and_stays_inert(value):
    command = fixes(f'V={shlex.quote(value)}\nvllm serve {SMALL} -tp 8 --default-chat-template-kwargs "$V"')[
        "pp"
    ]
    assert shlex.quote(value) in command


def test_exported_variables_stay():
    assert fixes(f"export NCCL_P2P_DISABLE=1 VLLM_API_KEY=k\nOTHER=1\nvllm serve {SMALL} -tp 8")[
        "pp"
    ].startswith('NCCL_P2P_DISABLE=1 VLLM_API_KEY="${VLLM_API_KEY:?}" vllm serve')


def test_a_container_gets_the_image_and_the_gpus_of_its_fix():
    found = fixes(f"docker run --gpus 2 --name a -p 80:8000 vllm/vllm-openai:v0.16.0 {MOE} -tp 8")
    assert found["release"] == f"docker run --gpus 8 --name a -p 80:8000 vllm/vllm-openai:v0.29.0 {MOE} -tp 8"
    assert found["tp"] == (
        f"docker run --gpus 4 --name a -p 80:8000 vllm/vllm-openai:v0.16.0 {MOE} -tp 4 --port 8000 &\n"
        f"docker run --gpus '\"device=4,5,6,7\"' --name a-1 -p 81:8001 vllm/vllm-openai:v0.16.0 {MOE} -tp 4 --port 8001"
    )


def test_replicas_share_neither_gpus_nor_a_log():
    assert fixes(f"CUDA_VISIBLE_DEVICES=4,5,6,7 vllm serve {SMALL} -tp 8 > log 2>&1")["tp"] == (
        f"CUDA_VISIBLE_DEVICES=4,5,6,7 vllm serve {SMALL} -tp 4 --port 8000 > log 2>&1 &\n"
        f"CUDA_VISIBLE_DEVICES=0,1,2,3 vllm serve {SMALL} -tp 4 --port 8001 > log.1 2>&1"
    )


def test_another_layout_has_no_flag_or_variable_of_the_old_one():
    text = f"VLLM_PP_LAYER_PARTITION=40,54 vllm serve {MOE} -pp 2 -dp 4 -ep --data-parallel-size-local 4 --port 9000"
    plans = layouts_for(ss.explain(text, gpu="h100").plan, 8, 256)
    command = next(plan.command for plan in plans if plan.layout.label == "TP4 DP2 EP8")
    assert command == f"vllm serve {MOE} -dp 2 -ep --port 9000 --tensor-parallel-size 4"


def test_settings_from_yaml_keep_their_types():
    config = (
        f"model: {SMALL}\ntensor-parallel-size: 8\ndefault-chat-template-kwargs: {{think: false, depth: 2}}"
    )
    assert '\'{"think": false, "depth": 2}\'' in fixes(config)["pp"]


WARM_UP = (
    "INFO 12-01 10:00:00 non-default args: {'model': 'Qwen/Qwen3-32B-FP8', 'tensor_parallel_size': 2, 'max_model_len': 32768}\n"
    "RuntimeError: CUDA out of memory occurred when warming up sampler with 1024 dummy requests."
)


def test_other_layouts_carry_the_change_that_the_log_calls_for():
    failed = ss.explain(WARM_UP, gpu="h100", engine="vllm==0.26.0").plan
    assert failed.replace(replicas=4).starts is False
    found = layouts_for(failed.replace(requests=32), 8, 2048)
    assert "4× TP2" in [each.label for each in found]
    assert all("--max-num-seqs 256" in each.command for each in found)


def test_a_failure_outlasts_the_correction_of_a_gpu_that_was_only_assumed():
    assert ss.explain(WARM_UP).plan.replace(gpu="h200").starts is False
    assert ss.explain(WARM_UP, gpu="h100").plan.replace(gpu="h200").starts


def test_a_log_with_no_command_says_that_the_controls_do_not_show_it():
    log = "INFO 12-01 10:00:00 Starting to load model Qwen/Qwen3-32B-FP8...\ntorch.OutOfMemoryError: CUDA out of memory."
    found = diagnose(log, Caller(on_screen=ss.plan(MOE, gpu="h100")))
    assert found.plan is None
    assert found.notes[-1].startswith(
        "The controls do not show this launch. Give the command that started Qwen/Qwen3-32B"
    )


def test_a_default_stays_in_the_command_where_unseen_code_may_replace_it():
    found = ss.explain(f'source a.sh\nvllm serve {SMALL} --port "${{PORT:-8100}}"', gpu="h100")
    assert found.plan.command.endswith('--port "${PORT:-8100}"')


def test_a_script_that_sources_a_file_stays_the_users_command_beside_its_log():
    typed = "nohup vllm serve Qwen/Qwen3-32B-FP8 -tp 2 --max-model-len 32768 --port 9000"
    assert ss.explain(f"source a.sh\n{typed}\n{WARM_UP}", gpu="h100").plan.command == typed
