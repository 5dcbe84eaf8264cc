"""The launches that the tests of commands and of logs share."""

import shardscope as ss

MOE = "Qwen/Qwen3-235B-A22B-FP8"
DENSE = "vllm serve Qwen/Qwen3-32B-FP8 -tp 2"
SGLANG = f"sglang serve --model-path {MOE} --tp 4 --context-length 8192"
CUT = (
    "ValueError: The output_size of gate's and up's weight = 192 "
    "is not divisible by weight quantization block_n = 128."
)


def explain(text, engine=None, **options):
    return ss.explain(text, gpu="h100", engine=engine, **options)


def commands(found):
    return {fix.kind: fix.plan.command for fix in reversed(found.fixes())}
