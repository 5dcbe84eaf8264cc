# ruff: noqa: E501 (a sample is kept on one line)
import json
import pickle

import pytest

import shardscope as ss
from shardscope.review.review import Candidate, Review
from shardscope.review.summary import summary_markdown
from shardscope.review.writing import review_text

MODEL = "Qwen/Qwen2.5-7B-Instruct-AWQ"
LAUNCH = f"{MODEL} -tp 8"


@pytest.mark.parametrize(
    "text",
    [
        f"vllm serve {LAUNCH} --api-key hunter2 hunter2b",
        f"vllm serve {LAUNCH} --api-k=hunter2 --hf-token 'hunter2'",
        f"K=hunter2\nvllm serve {LAUNCH} --api_key $K",
        f'vllm serve {LAUNCH} --api-key "${{K:-hunter2}}"',
        f'A="--api-key hunter2"\nvllm serve {LAUNCH} $A',
        f"MY_TOKEN=hunter2\nvllm serve {LAUNCH} --root-path /$MY_TOKEN",
        f"export AWS_SECRET_ACCESS_KEY=hunter2 HTTPS_PROXY=http://me:hunter2@proxy\nsudo HF_TOKEN=hunter2 vllm serve {LAUNCH}",
        f"vllm serve {LAUNCH} --model-loader-extra-config '{{\"s3_secret_access_key\": \"hunter2\"}}' --model-loader-extra-config.password hunter2",
        f"vllm serve {LAUNCH} --host $(curl -H 'Authorization: Bearer hunter2' x)",
        f"docker run -e HF_TOKEN=hunter2 --env=VLLM_API_KEY=hunter2 vllm/vllm-openai:v0.35.0 {LAUNCH}",
        f"docker run img bash -c 'hf auth login --token hunter2; K=hunter2; vllm serve {LAUNCH} --api-key $K'",
        f"containers:\n- env: [{{name: HF_TOKEN, value: hunter2}}, {{name: K, value: x}}]\n  command: [vllm, serve, {MODEL}, -tp, '8', --api-key, hunter2]",
        f"vllm serve {MODEL} --config settings.yaml",
        f"vllm serve {LAUNCH}\nsleep 1\n--api-key=hunter2",
        f"containers:\n- command: [vllm serve {LAUNCH} --api-key hunter2]",
        f"LLM('{MODEL}', tensor_parallel_size=8, hf_token='hunter2')",
        f"sglang serve --model {MODEL} --tp 8 --admin-api-key hunter2",
        f"INFO non-default args: {{'model': '{MODEL}', 'tensor_parallel_size': 8, 'api_key': ['hunter2']}}",
        f"vllm serve {LAUNCH} --apikey hunter2\nvllm: error: unrecognized arguments: --apikey hunter2",
        f"vllm serve {LAUNCH}\nValueError: cannot log in with token=hunter2",
        f"containers:\n- command: [vllm, serve, {MODEL}, --api-key hunter2]",
        f"export VLLM_API_KEY_PROD=hunter2 HF_TOKEN_READ=hunter2 OTEL_EXPORTER_OTLP_HEADERS=team=hunter2\nvllm serve {LAUNCH}",
        f"export STORE='Name=a;AccountKey=hunter2' SLACK_WEBHOOK_URL=https://a/hunter2 CACHE=redis://:hunter2/x@a\nvllm serve {LAUNCH}",
        f"bash -c 'wandb login hunter2 && curl -u me:hunter2 x && vllm serve {LAUNCH}'",
        f"export K=hunter2 L=hunter2b\nvllm serve {LAUNCH} --api-key $K --hf-token=$L",
        f"HF_TOKENS=hunter2 sshpass -p hunter2 ssh a 'BEARER=hunter2 vllm serve {LAUNCH}'",
        f"services:\n  a:\n    image: vllm/vllm-openai\n    command: {LAUNCH}\n    environment: ['HF_TOKEN:hunter2', 'VLLM_API_KEY = hunter2']",
        f"docker run -l traefik.a.basicauth.users=me:hunter2 vllm/vllm-openai {LAUNCH}",
        f'. ./a.sh\nexport X=${{HF_TOKEN:-hunter2}}\nvllm serve {LAUNCH} --api-key "${{K:-hunter2}}"',
        f"source <(vault get -token=hunter2)\nvllm serve {LAUNCH}",
        f"docker run --gpus all --env-file <(echo HF_TOKEN=hunter2) vllm/vllm-openai {LAUNCH}",
        f"bash -c 'source <(curl -u me:hunter2 x) && vllm serve {LAUNCH}'",
        f"API_KEY=-hunter2\nvllm serve {LAUNCH} --api-key=$API_KEY --root-path=$API_KEY",
    ],
)  # fmt: skip
def test_a_secret_ends_where_the_text_is_read(text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "settings.yaml").write_text("tensor-parallel-size: 8\napi-key: hunter2")
    found = ss.explain(text, gpu="h100")
    assert b"hunter2" not in pickle.dumps(found)
    review = Review(Candidate(found.plan), 8, (Candidate(found.plan),))
    assert "hunter2" not in json.dumps(found.to_dict()) + review_text(review) + summary_markdown(review)


def test_the_command_refers_to_a_variable_and_stops_without_a_key():
    command = ss.explain(
        f"HF_TOKEN=a vllm serve {MODEL} --api-key b --tokenizer-mode auto --max-num-batched-tokens 4096"
    ).plan.command
    assert (
        command
        == f'HF_TOKEN="$HF_TOKEN" vllm serve {MODEL} --api-key "${{API_KEY:?}}" --tokenizer-mode auto --max-num-batched-tokens 4096'
    )
