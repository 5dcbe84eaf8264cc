# ruff: noqa: E501 (a sample is kept on one line)
import json
import sys

import pytest

from shardscope import cli

FILES = {
    "good.sh": "vllm serve Qwen/Qwen3-32B-FP8 -tp 2",
    "cut.yaml": "services:\n  a:\n    image: vllm/vllm-openai:v0.26.0\n    command: Qwen/Qwen3-235B-A22B-FP8 -tp 8",
    "unknown.sh": "vllm serve Qwen/Qwen3-32B -q bitsandbytes",
    "local.sh": "vllm serve /gone/m -tp 2",
    "both.sh": "vllm serve Qwen/Qwen3-32B-FP8 -tp 3 &\nvllm serve Qwen/Qwen3-32B-FP8 -tp 2",
    "config.sh": "vllm serve --config /etc/serve.yaml",
    "serve.yaml": "model: Qwen/Qwen3-32B-FP8\ntensor-parallel-size: 4",
    "old.log": "sglang==0.5.23\nsglang serve --model Qwen/Qwen3-32B-FP8 --disable-cuda-graph\nApplication startup complete.",
    "failed.log": "vllm serve Qwen/Qwen3-32B-FP8 -tp 2\nOSError: disk full",
    "open.sh": "vllm serve $MODEL -tp $TP",
    "notes.txt": "Nothing here.",
}


@pytest.fixture
def check(tmp_path, monkeypatch, capsys):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)

    def check(files, flags="", text=""):
        (tmp_path / "file").write_text(text)
        launches = [word for name in files.split() for word in ("--launch", str(tmp_path / name))]
        monkeypatch.setattr(sys, "argv", ["shardscope", "check", "--gpu", "h100", *launches, *flags.split()])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code, *capsys.readouterr()

    return check


@pytest.mark.parametrize(
    ("files", "flags", "code"),
    [
        ("good.sh config.sh old.log", "", 0),
        ("cut.yaml", "", 1),
        ("cut.yaml", "--engine vllm==0.35.0", 0),
        ("cut.yaml", "--tp 4", 0),
        ("good.sh", "--requests 1000", 1),
        ("old.log", "--engine sglang==1.0.1", 1),
        ("both.sh", "", 1),
        ("failed.log", "", 3),
        ("good.sh unknown.sh", "", 3),
        ("unknown.sh cut.yaml good.sh", "", 1),
        ("local.sh", "Qwen3-32B-FP8", 0),
        ("local.sh good.sh", "", 3),
        ("notes.txt cut.yaml", "", 2),
        ("open.sh", "Qwen3-32B-FP8 --tp 2", 0),
        ("open.sh", "Qwen3-32B-FP8", 3),
        ("open.sh", "Qwen3-32B-FP8 --tp 1", 0),
        ("notes.txt", "", 2),
        ("good.sh", "--engine sglang", 2),
        ("", "", 2),
    ],
)
def test_the_exit_code_is_the_worst(check, files, flags, code):
    assert check(files, flags)[0] == code


def test_a_flag_overrides_the_file_even_with_its_default(check):
    answer = json.loads(check("good.sh", "--tp 1 --json")[1])
    assert (answer["options"]["tp"], answer["command"]) == (1, "vllm serve Qwen/Qwen3-32B-FP8 -tp 1")


def test_a_file_that_cannot_be_read_does_not_stop_the_others(check):
    _, out, errors = check("notes.txt config.sh", "--json")
    missing, found = json.loads(out)
    assert "Paste the command" in missing["error"]
    assert "notes.txt" in errors
    assert found["options"]["tp"] == 4


M = "Qwen/Qwen2.5-7B-Instruct-AWQ"  # It has 28 heads, so TP8 is refused.
GOOD = f"vllm serve {M} -tp 2"
IMAGE = "vllm/vllm-openai:v0.35.0"
SERVICE = f"services:\n  a:\n    image: {IMAGE}\n    command: {M} -tp 2\n"
POD = f"containers:\n- image: {IMAGE}\n  args: [{M}, -tp, '2']\n"
NEWEST = "--engine vllm==0.35.0"


@pytest.mark.parametrize(
    ("text", "flags", "code", "words"),
    [
        # What the release's parser rejects
        (f"{GOOD} --tensor-paralel-size 3", "", 1, "it has --tensor-parallel-size"),
        (f"{GOOD} --swap-space 4", NEWEST, 1, "no flag --swap-space"),
        (f"{GOOD} --swap-space 4", f"{NEWEST} --allow --swap-space", 1, "no flag --swap-space"),
        (f"{GOOD} --swap-space 4", "--engine vllm==0.16.0", 0, "loads it"),
        (f"{GOOD} --swap-space 4", "", 3, "give it with --engine"),
        (f"{GOOD} --port eighty", "", 1, "--port must be a whole number"),
        (f"{GOOD} --dtype int3", "", 1, "--dtype takes"),
        (f"{GOOD} --trust-remote-code=yes", "", 1, "takes no value"),
        (f"{GOOD} --trust-remote-code true", "", 1, "belongs to no flag"),
        (f"{GOOD} --max 4", "", 1, "short for several"),
        (f"{GOOD} --limit-mm-per-prompt image=1", "", 1, "must be a JSON object"),
        (f"{GOOD} --compilation-config.no_such_field 1", "", 1, "no field no_such_field"),
        (f"{GOOD} --enable-auto-tool-choice", "", 1, "needs --tool-call-parser"),
        (f"{GOOD} --no-enable-chunked-prefill --max-num-batched-tokens 4096", "", 1, "without chunked prefill"),
        (f"sglang serve --model {M} -tp 2", "", 1, "no flag -tp"),
        (f"docker run {IMAGE} {GOOD}", "", 1, "belongs to no flag"),
        # A release whose flags are not recorded
        (GOOD, "--engine vllm==0.26.7", 0, "loads it"),
        (f"{GOOD} --linear-backend auto", "--engine vllm==0.21.7", 3, "flags are not recorded"),
        (GOOD, "--engine vllm==0.99.0", 3, "0.99.0"),
        (f"docker run vllm/vllm-openai:nightly {M}", "", 3, "the release in the image"),
        (f"docker run --gpus all vllm/vllm-openai:latest {M}", "", 0, "loads it"),
        # What is not understood, and how it is waived
        (f"{GOOD} --kv-cache-memory-bytes 1000000", "", 3, "--allow --kv-cache-memory-bytes"),
        (f"{GOOD} --kv-cache-memory-bytes 1000000", "--allow --kv-cache-memory-bytes", 0, "loads it"),
        (f"{GOOD} --enable-lora --enable-sleep-mode", "--allow enable_lora", 3, "--enable-sleep-mode"),
        (f"{GOOD} -tp 8 --enable-lora", "", 1, "--enable-lora"),
        (f"{GOOD} --flag-of-a-fork 1", "--allow --flag-of-a-fork", 0, "loads it"),
        (f"{GOOD} --enable-auto-tool-choice --tool-call-parser nothing", "", 3, "unless a plug-in"),
        (f"{GOOD} $(cat flags.txt)", "", 3, "cat flags.txt"),
        (f'{GOOD} "$@"', "", 3, "$@"),
        (f'{GOOD} "$@"', "--allow $@", 0, "loads it"),
        (f'{GOOD} --port "$PORT" --host $(hostname)', "", 0, "loads it"),
        (f"VLLM_BATCH_INVARIANT=1 {GOOD}", "", 3, "VLLM_BATCH_INVARIANT"),
        (f"VLLM_LOGGING_LEVEL=DEBUG VLLM_NOT_READ=1 {GOOD}", "", 0, "loads it"),
        ("vllm serve /models/finetunes/Qwen3-32B-FP8", "", 3, "no such path"),
        ("vllm serve Qwen3-32B-FP8", "", 3, "no such path"),
        (f"ssh gpu1 '{GOOD}'", "", 3, "what ssh does"),
        (f"ssh gpu1 '{GOOD}'", "--allow ssh", 0, "loads it"),
        (f"{GOOD} &\nbash <<END\nvllm serve {M} -tp 8\nEND", "", 3, "here-document"),
        (f'{GOOD}\nC="vllm serve {M}"\n[ -n "$1" ] && C+=" -tp 8"\n$C', "", 3, "built in $C"),
        (f"{GOOD} \\\n  # --enforce-eager \\\n  -tp 8", "", 3, "never passes -tp"),
        (f"{GOOD} \\ \n  -tp 8", "", 3, "never passes -tp"),
        (f"vllm serve {M} `\n  -tp 8", "", 2, "Paste the command"),
        (f"modelSpec:\n- modelURL: {M}\n  vllmConfig: {{tensorParallelSize: 8}}", "", 3, "Render the chart"),
        (f"import vllm\nvllm.LLM('{M}', tensor_parallel_size='2')", "", 3, "as the text '2'"),
        (f"import vllm\nvllm.LLM('{M}', enforce_eager='False')", "", 3, "as the text 'False'"),
        # GPUs
        (f"docker run {IMAGE} {M}", "", 3, "given no GPUs"),
        (f"docker run {IMAGE} {M}", "--allow=--gpus", 0, "loads it"),
        (f"docker run --runtime nvidia {IMAGE} {M}", "", 0, "loads it"),
        (f"docker run {IMAGE} {M} -tp 8", "", 1, "28 heads"),
        (f"for i in 0 1; do {GOOD} --port 800$i & done", "", 3, "the same GPU"),
        (f"for i in 0 1; do {GOOD} --port 800$i --gpu-memory-utilization 0.3 & done", "", 3, "the same GPU"),
        (f"for i in 0 1; do docker run -d --gpus all {IMAGE} {M}; done", "", 3, "the same GPU"),
        (f"for i in 0 1; do CUDA_VISIBLE_DEVICES=$i vllm serve {M} --port 800$i & done", "", 0, "loads it"),
        (f"for i in 0 1; do CUDA_VISIBLE_DEVICES=$i vllm serve {M} & done", "", 3, "another server listens"),
        (f"for i in 0 1; do {GOOD} & ./bench; kill $!; wait; done", "", 0, "loads it"),
        (f"if [ -n \"$A\" ]; then {GOOD} & fi\n{GOOD} --port 8001", "", 3, "the same GPU"),
        (f"{GOOD} &\n[ -n \"$A\" ] && kill $!\n{GOOD} --port 8001", "", 3, "the same GPU"),
        (f"if [ -n \"$A\" ]; then {GOOD} & else vllm serve {M} & fi", "", 0, "loads it"),
        (f"case $1 in a) {GOOD} & ;; b) vllm serve {M} & ;; esac", "", 0, "loads it"),
        (f"{GOOD} &\n{GOOD} --port 8001 --gpu-memory-utilization 0.15", "", 3, "the same GPU"),
        (f"from vllm import LLM\na = LLM('{M}')\nb = LLM('{M}')", "", 3, "the same GPU"),
        (f"from vllm import LLM\nfor seed in (1, 2):\n    a = LLM('{M}', seed=seed)", "", 3, "the same GPU"),
        ("from vllm import LLM\n" + f"LLM('{M}', gpu_memory_utilization=0.4)\n" * 2, "", 0, "loads it"),
        (f"{GOOD} &\n{GOOD} --port 8001 --gpu-memory-utilization 0.9", "", 1, "another server"),
        (f"{GOOD} --gpu-memory-utilization 0.4 &\nvllm serve {M} --port 8001 --gpu-memory-utilization 0.5", "", 0, "loads it"),
        (f"{GOOD} &\nkill $!; wait\nvllm serve {M} -tp 4 --gpu-memory-utilization 0.9", "", 0, "loads it"),
        (f"docker run --gpus 4 -e CUDA_VISIBLE_DEVICES=3,4 {IMAGE} {M} -tp 2", "", 1, "1 of the 2 GPUs"),
        (f"CUDA_VISIBLE_DEVICES=$GPUS {GOOD}", "", 3, "CUDA_VISIBLE_DEVICES"),
        (f"vllm serve {M} -tp 4 -pp 4", "", 3, "16 GPUs on one node"),
        (f"vllm serve {M} -tp 4 -pp 4 --distributed-executor-backend ray", "", 0, "loads it"),
        (f"services:\n  a:\n    image: {IMAGE}\n    command: {M} -tp 2\n    deploy: {{resources: {{reservations: {{devices: [{{count: 1}}]}}}}}}", "", 1, "1 of the 2 GPUs"),
        (f"#!/bin/bash\n#SBATCH --gres=gpu:h100:2\nvllm serve {M} -tp 4", "", 1, "its job gives it 2 of the 4 GPUs"),
        (f"#!/bin/bash\n#SBATCH --gres=gpu:4\nsrun vllm serve {M} -tp 4", "", 0, "loads it"),
        (f"CUDA_VISIBLE_DEVICES=0 {GOOD} --distributed-executor-backend ray", "", 3, "fewer GPUs than ranks"),
        (f"{SERVICE}    devices: [nvidia.com/gpu=0]", "", 1, "1 of the 2 GPUs"),
        (f"{SERVICE}    gpus: [{{count: $N}}]", "", 3, "GPUs, $N, are not known"),
        (f"{SERVICE}    extends: {{file: base.yaml, service: b}}", "", 3, "extends"),
        (f"{POD}  resources: {{limits: {{nvidia.com/mig-1g.10gb: 2}}}}", "", 3, "MIG"),
        (f"{POD}  resources: {{limits: {{nvidia.com/gpu: '{{{{ .Values.gpus }}}}'}}}}", "", 3, "are not known"),
        (POD.replace("'2'", "2"), "", 3, "a list of texts"),
        (f"import os, vllm\nos.environ['CUDA_VISIBLE_DEVICES'] = '0'\nvllm.LLM('{M}', tensor_parallel_size=2)", "", 1, "1 of the 2 GPUs"),
        (f"import os, vllm\nos.environ.update(CUDA_VISIBLE_DEVICES='0')\nvllm.LLM('{M}', tensor_parallel_size=2)", "", 3, "CUDA_VISIBLE_DEVICES"),
        # What the engine's config rejects
        (f"vllm serve {M} -ep", "", 1, "no experts"),
        (f"{GOOD} --nnodes 3", "", 1, "3 nodes cannot share out 2 ranks"),
        (f"{GOOD} --nnodes 2 --node-rank 2", "", 1, "--node-rank must be below"),
        (f"{GOOD} --nnodes 2 --distributed-executor-backend ray", "", 1, "takes no --nnodes"),
        (f"{GOOD} -dp 2 --data-parallel-size-local 4", "", 1, "DP ranks beyond"),
        (f"{GOOD} --distributed-executor-backend mpi", "", 3, "mpi"),
        (f"{GOOD} --tokenizer-mode mistral", "", 3, "--tokenizer-mode"),
        # What surrounds a launch
        (f"{GOOD} --port 70000", "", 3, "no such port"),
        (f"CUDA_VISIBLE_DEVICES=0,1 {GOOD} &\nCUDA_VISIBLE_DEVICES=2,3 {GOOD}", "", 3, "another server listens"),
        (f"CUDA_VISIBLE_DEVICES=0,1 {GOOD} &\nCUDA_VISIBLE_DEVICES=2,3 {GOOD} --port 8001", "", 0, "loads it"),
        (f"pip install -U 'vllm[audio]==0.16.0'\n{GOOD}", "", 3, "it installs vllm==0.16.0"),
        (f"pip install vllm==0.16.0\n{GOOD}", "--engine vllm==0.16.0", 0, "loads it"),
        (f"readonly TP=8\nTP=2\nvllm serve {M} -tp $TP", "", 3, "read-only"),
        (f"resources: {{accelerators: 'H100:1'}}\nrun: {GOOD}", "", 1, "1 of the 2 GPUs"),
        (f"resources: {{accelerators: 'H100:2'}}\nrun: {GOOD}", "", 0, "loads it"),
        (f"{SERVICE}    gpus: 1", "", 1, "1 of the 2 GPUs"),
        (f"{SERVICE}    gpus: all", "", 0, "loads it"),
        (f"{SERVICE}    deploy: {{replicas: 2}}", "", 3, "replicas"),
        (f"{SERVICE}    command: {M} -tp 4", "", 2, "a key twice"),
        (f"include: [more.yaml]\n{SERVICE}", "", 3, "includes"),
        # Variables that are set out of sight, or do not arrive
        (f"source ./env.sh\n{GOOD}", "", 3, "--allow env.sh"),
        (f"source ./env.sh\n{GOOD}", "--allow env.sh", 0, "loads it"),
        (f"source ./env.sh\n{GOOD} -tp 8", "", 1, "28 heads"),
        (f"source ./env.sh\ndocker run --gpus all {IMAGE} {M}", "", 0, "loads it"),
        (f"source ~/conda-envs/serve.env\nvllm serve {M} -tp ${{TP:-4}}", "", 3, "${TP:-4} is not known"),
        (f'source .venv/bin/activate\neval "$(conda shell.bash hook)"\n{GOOD}', "", 0, "loads it"),
        (f"docker run --gpus all --env-file a.env {IMAGE} {M}", "", 3, "that a.env sets"),
        (f"{SERVICE}    env_file: a.env", "", 3, "--allow env_file"),
        (f"{POD}  envFrom: [{{configMapRef: {{name: a}}}}]", "", 3, "--allow envFrom"),
        (f"[Service]\nEnvironmentFile=/etc/a\nExecStart={GOOD}", "", 3, "that /etc/a sets"),
        (f"export CUDA_VISIBLE_DEVICES=0\nsudo {GOOD}", "", 0, "loads it"),
        (f"export CUDA_VISIBLE_DEVICES=0\nsudo -E {GOOD}", "", 1, "1 of the 2 GPUs"),
        (f"export CUDA_VISIBLE_DEVICES=0\nenv -i {GOOD}", "", 0, "loads it"),
        (f"export CUDA_VISIBLE_DEVICES='0 1'\n{GOOD}", "", 3, "no list of GPUs"),
        (f"kind: Service\nmetadata: {{name: vllm}}\n---\n{POD}", "", 3, "VLLM_PORT"),
        (f"kind: Service\nmetadata: {{name: vllm}}\n---\nenableServiceLinks: false\n{POD}", "", 0, "loads it"),
        (f"kind: Service\nmetadata: {{name: vllm}}\n---\nenableServiceLinks: false\n{POD}---\n{POD}", "", 3, "VLLM_PORT"),
        (f"kind: Service\nmetadata: {{name: vllm}}\n---\nengine_kwargs: {{model: {M}}}", "", 3, "VLLM_PORT"),
        (f"kind: Service\nmetadata: {{name: vllm}}\n---\ncontainers:\n- command: [sh, -c, 'export VLLM_PORT=1234; {GOOD}']", "", 0, "loads it"),
        (f"{GOOD} &\nxargs -0 kill < pids\n{GOOD} --port 8001 --gpu-memory-utilization 0.6", "", 3, "may be on the same GPU"),
        pytest.param(f"{GOOD} &\n" * 100 + "fuser -k 1/tcp\n" * 100, "", 2, "steps to follow", id="many servers, each looked through many times"),
        (f"import os, vllm\nos.environ.update({{'A_B': '1',\n 'CUDA_VISIBLE_DEVICES': '0'}})\nvllm.LLM('{M}', tensor_parallel_size=2)", "", 3, "CUDA_VISIBLE_DEVICES"),
        # Slurm
        *((f"#!/bin/bash\n#SBATCH {request}\n{GOOD}", "", 1, "its job gives it 1 of the 2") for request in ("--gpus=1", "-G 1", "-G1", "--gpus a100:1", "--gres=gpu", "--gres gpu:a100-80gb:1,tmp:9", "--gres=gpu:2080ti")),
        (f"#!/bin/bash\n#SBATCH --gpus-per-task=1\nsrun {GOOD}", "", 1, "1 of the 2 GPUs"),
        (f"#!/bin/bash\n#SBATCH --gres=gpu:4\nsrun --gres=gpu:1 {GOOD}", "", 1, "srun --gres=gpu:2 vllm"),
        (f"#!/bin/bash\n#SBATCH --gres=gpu:1\nsalloc --gpus=2 srun {GOOD}", "", 0, "loads it"),
        (f"srun --gres=gpu:$N {GOOD}", "", 3, "GPUs, $N, are not known"),
        (f"#!/bin/bash\n#SBATCH -N 2\n#SBATCH --gpus=2\n{GOOD}", "", 3, "nodes share its GPUs"),
        (f"#!/bin/bash\n#SBATCH --ntasks-per-node=2\nsrun {GOOD}", "", 3, "several times"),
        (f"#!/bin/bash\n#SBATCH --ntasks-per-node=2\nsrun -n 1 {GOOD}", "", 0, "loads it"),
        (f"apptainer exec a.sif {GOOD}", "", 3, "--nv"),
        # A command that its shell, Python, Docker, Kubernetes or systemd would not run as it seems
        (f"nohup CUDA_VISIBLE_DEVICES=0,1 {GOOD}", "", 3, "nohup, which takes no variables"),
        (f"nohup env CUDA_VISIBLE_DEVICES=0,1 {GOOD}", "", 0, "loads it"),
        (f'#!/bin/sh\nA=(-tp 2)\nvllm serve {M} "${{A[@]}}"', "", 3, "an array"),
        (f'#!/usr/bin/env bash\nA=(-tp 2)\nvllm serve {M} "${{A[@]}}"', "", 0, "loads it"),
        (f"{GOOD} --served-model-name <name> --port 8000", "", 3, "<name"),
        (f"PORT=8000 {GOOD} --port $PORT", "", 3, "before this command sets it"),
        (f"sh -c 'source venv/bin/activate && {GOOD}'", "", 3, "may not have source"),
        (f"import vllm\nvllm.LLM('{M}', 2)", "", 3, "without a keyword"),
        (f"import sglang as sgl\nsgl.Engine(model_path='{M}', tensor_parallel_size=2)", "", 3, "keyword tensor_parallel_size"),
        (f"docker run --gpus all vllm/vllm-openai:0.35.0 {M}", "", 3, "the release in the image"),
        (f"CUDA_VISIBLE_DEVICES=all vllm serve {M}", "", 3, "no list of GPUs"),
        (f"{POD}  resources: {{limits: {{nvidia.com/gpus: 2}}}}", "", 3, "no whole GPU"),
        (f"{GOOD} < /dev/null", "", 0, "loads it"),
        (f"python -m {GOOD}", "", 3, "Python may not start"),
        (f"python vllm.entrypoints.openai.api_server --model {M}", "", 3, "Python may not start"),
        (f"python -m vllm.entrypoints.openai.api_server {M}", "", 3, "only from --model"),
        (f"{GOOD}\nvllm server {M}", "", 3, "'vllm server' is no command"),
        (f"{GOOD}\nvllm bench serve --model {M}", "", 0, "loads it"),
        (f"containers:\n- command: [vllm serve, {M}]", "", 3, "is no command"),
        (f"containers:\n- command: [sh, -c, 'vllm serve {M}', -tp 8]", "", 3, "never passes -tp"),
        (f"docker run --gpus all -tp 8 {IMAGE} {M}", "", 3, "stands before the image"),
        (f"docker exec box {GOOD}", "", 3, "what docker does"),
        (f"kind: ConfigMap\ndata:\n  start.sh: {GOOD}", "", 3, "which container runs"),
        (f"{POD}  env: [{{name: A, value: 2}}]", "", 3, "only as a text"),
        (f"{POD}  resources: {{requests: {{nvidia.com/gpu: 2}}}}", "", 3, "an equal limit"),
        (f"{SERVICE}    deploy: {{resources: {{reservations: {{devices: [{{count: 2}}]}}}}}}", "", 3, "capabilities"),
        (f"{SERVICE}    deploy: {{resources: {{reservations: {{devices: [{{count: 2, capabilities: [gpu]}}]}}}}}}", "", 0, "loads it"),
        (f"[Service]\nExecStart={GOOD}\nExecStart=sleep 1", "", 3, "one ExecStart"),
        (f"[Service]\nExecStart=venv/bin/{GOOD}", "", 3, "no relative path"),
        (f"[Service]\nExecStart={GOOD} -tp 8\nExecStart=\nExecStart={GOOD}", "", 0, "loads it"),
        (f"[Service]\nEnvironment = CUDA_VISIBLE_DEVICES=0\nExecStart={GOOD}", "", 1, "1 of the 2 GPUs"),
        (f"[Service]\nExecStart={GOOD}\n  -tp 8", "", 3, "never passes -tp"),
        (f"FROM {IMAGE} AS base\nENV TP=8\nFROM base\nENTRYPOINT vllm serve {M} -tp ${{TP:-4}}", "", 1, "28 heads"),
        (f'FROM {IMAGE}\nenv CUDA_VISIBLE_DEVICES=0\nCMD ["{M}", "-tp", "2"]', "", 1, "1 of the 2 GPUs"),
        (f"FROM python\nRUN pip install vllm==0.16.0\nCMD {GOOD}", NEWEST, 3, "it installs vllm==0.16.0"),
        (f"uv run --with vllm==0.16.0 {GOOD}", NEWEST, 3, "it installs vllm==0.16.0"),
        (f"uv run --with vllm==0.16.0 {GOOD}", "", 0, "vLLM 0.16.0 loads it"),
        (f"model: {M}\nmax-model-len:", "", 1, "not 'None'"),
        ("cd prod\nvllm serve --config serve.yaml", "", 3, "an earlier step"),
        ("sed -i s/4/3/ serve.yaml\nvllm serve --config serve.yaml", "", 3, "an earlier step"),
        ('cd "$(dirname "$0")"\nvllm serve --config serve.yaml', "", 0, "loads it"),
        (f"import vllm\nvllm.LLM('{M}', port=8000)", "", 3, "keyword port"),
        (f"import vllm\nvllm.LLM('{M}', use_v2_block_manager=False)", "", 3, "keyword use_v2_block_manager"),
        (f"import vllm\nvllm.LLM('{M}', swap_space=4)", NEWEST, 3, "may not take --swap-space"),
        (f"import vllm\nvllm.LLM('{M}', tensor_parallel_size=None)", "", 3, "is None"),
        (f"import vllm\nvllm.LLM('{M}', data_parallel_size=2)", "", 3, "external launcher"),
        # Settings that vLLM 0.35.0 refuses after its parser has taken them
        (f"{GOOD} --stream-interval 0", "", 3, "--stream-interval"),
        (f"{GOOD} --stream-interval 20 --long-prefill-token-threshold 4096", "", 0, "loads it"),
        (f"{GOOD} --long-prefill-token-threshold 65536 --max-model-len 8192", "", 3, "--long-prefill"),
        (f"{GOOD} --collect-detailed-traces all", "", 1, "needs --otlp-traces-endpoint"),
        (f"{GOOD} --structured-outputs-config.backend lm-format", "", 3, "backend"),
        (f"{GOOD} --model-loader-extra-config.concurrency 16", "", 3, "concurrency"),
        (f"{GOOD} --headless --api-server-count 2", "", 3, "may not go with"),
        (f"{GOOD} -dp 2 --data-parallel-rank 1", "", 3, "a model with experts"),
        (f"VLLM_WORKER_MULTIPROC_METHOD=forkserve {GOOD}", "", 3, "forkserve"),
        (f"{GOOD} --lora-modules a=/b", "", 3, "--lora-modules"),
        (f"{GOOD} --limit-mm-per-prompt.image two", "", 3, "--limit-mm-per-prompt"),
        (f"{GOOD} -cc.custom_ops+=+rms_norm", "", 3, "does not model"),
        (f"vllm serve {M} --served-model-name a -- --max-model-len 4096", "", 3, "what follows --"),
        (f"PYTORCH_CUDA_ALLOC_CONF=expandable_segments:true {GOOD}", "", 3, "PYTORCH_CUDA_ALLOC_CONF"),
        (f"PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True,max_split_size_mb:64 {GOOD}", "", 0, "loads it"),
        (f"VLLM_ENGINE_READY_TIMEOUT_S=30m {GOOD}", "", 3, "30m"),
        (f"VLLM_LOGGING_LEVEL= {GOOD}", "", 3, "VLLM_LOGGING_LEVEL"),
        (f"sglang serve --model {M} --served-model-name a:b", "", 3, "a colon"),
        (f"sglang serve --model {M} --chunked-prefill-size 1000 --page-size 64", "", 3, "whole number of pages"),
        # A doubt that is waived leaves the other checks in force
        (f"source a.sh\n{GOOD} &\n{GOOD} --port 8001 --gpu-memory-utilization 0.9", "--allow a.sh", 3, "the same GPU"),
        (f"source a.sh\n{GOOD} --enable-auto-tool-choice", "--allow a.sh", 1, "needs --tool-call-parser"),
        # What ends a server
        (f"{GOOD} &\npkill tail\n{GOOD} --port 8001", "", 3, "the same GPU"),
        *((f"{GOOD} &\n{ending}\n{GOOD}", "", 0, "loads it") for ending in (
            "pkill -f vllm", "sudo pkill -9 -f 'vllm serve'", "pkill -f python", "killall vllm", "kill -9 ${!}", "wait $!",
            'P=$!; tail -f log &\nT=$!; kill $T "$P"', "kill $OTHER; wait",
        )),
        *((f"{GOOD} &\n{other}\n{GOOD} --port 8001", "", 3, "the same GPU") for other in (
            "tail -f log &\nkill $!", "./bench &\nB=$!; wait $B", "kill $OTHER", "kill -STOP $!", "wait -n", "fuser 8000/tcp",
            "fuser -k 9000/tcp", "pkill -f sglang", "pkill -f 'python bench.py'", "killall python", "docker stop $(docker ps -q)",
            '[ -n "$A" ] && tail -f log &\nkill $!',
        )),
        (f"{GOOD} &\nP=$!; kill $P\n{GOOD} &\nkill $P\n{GOOD} --port 8001", "", 3, "the same GPU"),
        (f"{GOOD} | tee log &\nkill $!\n{GOOD} --port 8001", "", 3, "the same GPU"),
        (f"f() {{ {GOOD}; }}\nf &\nkill $!\n{GOOD} --port 8001", "", 3, "the same GPU"),
        (f"for i in 0 1; do nohup {GOOD} > log 2>&1 & P=$!; ./bench.sh; kill $P; done", "", 0, "loads it"),
        (f"docker run -d --name $N --gpus all {IMAGE} {M}\ndocker stop $N\n{GOOD}", "", 0, "loads it"),
        (f"docker run -d --name a --gpus all {IMAGE} {M}\ndocker stop $N\n{GOOD}", "", 3, "the same GPU"),
        (f"{GOOD} &\nwait-for-it a:8000\n{GOOD} --port 8001 --gpu-memory-utilization 0.6", "", 1, "another server"),
        (f"{GOOD} &\n./other.sh\n{GOOD} --port 8001 --gpu-memory-utilization 0.6", "", 3, "may be on the same GPU"),
        (f"{GOOD} &\npgrep -f 'vllm serve' | xargs kill\n{GOOD} --gpu-memory-utilization 0.6", "--allow shared --allow port", 0, "loads it"),
        (f"{GOOD} &\nfuser -k 8000/tcp\n{GOOD}", "", 0, "loads it"),
        (f"docker run -d --name a --gpus all {IMAGE} {M}\ndocker rm -f b\n{GOOD} --gpu-memory-utilization 0.6", "", 1, "another server"),
        (f"docker run -d --name a --gpus all {IMAGE} {M}\ndocker container rm --force a\n{GOOD}", "", 0, "loads it"),
        (f"{SERVICE}    profiles: [x]\n  b: {{image: '{IMAGE}', profiles: [x], command: {M} --gpu-memory-utilization 0.6}}", "", 1, "another server"),
        (f"{SERVICE}    profiles: [x]\n  b: {{image: '{IMAGE}', profiles: [y], command: {M}}}", "", 0, "loads it"),
        (f"{SERVICE}  b: {{image: '{IMAGE}', deploy: {{replicas: 0}}, command: {M}}}", "", 0, "loads it"),
        (f"INFO 12-01 10:00:00 non-default args: {{'model': '{M}'}}\n./s.sh: line 3: 12 Segmentation fault (core dumped) vllm serve {M}", "", 3, "Segmentation fault"),
        # Every launch counts
        (f": <<'OLD'\nvllm serve {M} -tp 8\nOLD\n{GOOD}", "", 0, "loads it"),
        (f"{GOOD}\necho 'vllm serve {M} -tp 8' > run.sh", "", 3, "a file"),
        (f"{GOOD}\necho 'vllm serve {M} -tp 2' | tee -a log", "", 0, "loads it"),
        (f"{GOOD}\nbash <<< 'vllm serve {M} -tp 8'", "", 3, "here-document"),
        (f"{GOOD}\npython other.py --tensor-parallel-size 8", "", 3, "--allow python"),
        (f"{GOOD}\npython other.py --tensor-parallel-size 8", "--allow python", 0, "loads it"),
        (f"docker run my/image {M} -tp 8", "", 1, "28 heads"),
        (f"docker run my/image {M} -tp 2", "", 3, "what my/image starts"),
        (f"docker run nvcr.io/nvidia/vllm:25.09-py3 {GOOD}", "", 3, "the release in the image"),
        (f"model: {M}\ntensor-parallel-size: 8\n---\n{POD}", "", 1, "28 heads"),
        (f"{POD}---\nserver: {{options: -tp 8}}", "", 3, "an engine's flags"),
        (f"export TP=2\nsource settings.sh\nvllm serve {M} -tp $TP", "", 3, "$TP"),
        (f"#!/bin/bash\r\n{GOOD}\r\n", "", 2, "Windows line ends"),
        # A script is no log
        (f"TP=8\nmkdir logs\nINFO starting\nvllm serve {M} -tp ${{TP:-2}}", "", 1, "28 heads"),
        (f"#!/bin/bash\n{GOOD} -tp 8\necho \"non-default args: {{'model': '{M}'}}\"", "", 1, "28 heads"),
        (f"TP=8\nINFO starting\nvllm serve {M} -tp ${{TP:-2}}", "", 1, "28 heads"),
        (f"#!/bin/bash\ndie() {{ echo \"$1\"; }}\n[ -d /x ] || die 'RuntimeError: no models'\n{GOOD}", "", 0, "loads it"),
    ],
)  # fmt: skip
def test_the_gate_is_exact_or_says_what_it_does_not_know(check, text, flags, code, words):
    exit_code, *printed = check("file", flags, text)
    assert (exit_code, words in "".join(printed)) == (code, True)


def test_a_refusal_does_not_quote_a_key_that_follows_a_typeset_dash(check):
    code, *printed = check("file", "", f"{GOOD} —api-key hunter2")
    assert (code, "hunter2" in "".join(printed)) == (1, False)


def test_a_variable_that_a_dotenv_file_sets_has_no_default(check, tmp_path):
    compose = f"services:\n  a:\n    image: {IMAGE}\n    command: {M} -tp ${{TP:-2}}"
    assert check("file", "", compose)[0] == 0
    (tmp_path / ".env").write_text("TP=8\n")
    assert check("file", "", compose)[0] == 3


@pytest.mark.parametrize("line", ["#SBATCH --mem 1", "source a.sh", "ls a"])
def test_many_launches_after_many_steps_are_past_the_limit(check, line):
    code, _, errors = check("file", "", f"{line}\n" * 2000 + f"{GOOD}\n" * 900)
    assert (code, "steps to follow" in errors) == (2, True)


def test_a_launch_in_the_middle_of_a_long_script_is_never_passed_over(check):
    padding = f"# {'x' * 998}\n" * 400
    assert check("file", "", f"{GOOD}\n{padding}vllm serve {M} -tp 8\n{padding}")[0] == 2
