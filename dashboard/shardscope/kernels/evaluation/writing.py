"""Greedy answers to one prompt, and how far two networks differ along them."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from shardscope.core.errors import ShardscopeError
from shardscope.kernels.quantize.threads import unsplit_operators

MAX_PROMPT_TOKENS = 512
_CACHE_NAMES = ("cache", "past_key_values", "cache_params")
"""The cache's name varies with the model and the release of Transformers."""
PASSAGE = (
    "The town lies where the river meets the sea, and for three hundred years its people have lived by the tides. "
    "In the morning the boats go out, and in the evening they come back with fish, which is sold in the market "
    "behind the church. A railway reached the town in 1874. It brought visitors in summer, and with them hotels, "
    "a theatre and a long iron pier. When the water is low, children look for crabs under the rocks, and their "
    "teacher explains that the moon pulls on the ocean, so that the sea rises and falls twice a day. "
    "To make the soup that the town is known for, cut two onions and a carrot into small pieces, cook them slowly "
    "in butter, add a litre of stock, and put the fish in for the last five minutes. If four people share twelve "
    "slices of bread, each of them gets three. Most young people now leave to study medicine, law or computer "
    "science, but many return when they have children of their own, because the air is clean and the streets are safe."
)
"""The passage is scored beside the answer, which alone is too short to tell two formats apart."""


class AnswerWriter:
    def __init__(self, network: Any, tokenizer: Any, prompt: str) -> None:
        self._tokenizer = tokenizer
        chat = [{"role": "user", "content": prompt}]
        self._prompt: list[int] = (
            tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=False)
            if tokenizer.chat_template
            else tokenizer.encode(prompt)
        )
        self._passage: list[int] = tokenizer.encode(PASSAGE)[:MAX_PROMPT_TOKENS]
        if (
            not self._prompt
            or max(self._prompt + self._passage) >= network.get_input_embeddings().num_embeddings
        ):
            raise ShardscopeError("The checkpoint has no tokenizer that fits its vocabulary.")
        if len(self._prompt) > MAX_PROMPT_TOKENS:
            raise ShardscopeError(
                f"prompt has {len(self._prompt):,} tokens, and the limit is {MAX_PROMPT_TOKENS}."
            )
        ends = network.generation_config.eos_token_id
        self._ends = {tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])}

    def tokens(self, network: Any) -> Iterator[int]:
        """Yield the likeliest token again and again, until the model ends its answer."""
        unseen = self._prompt
        cache: dict[str, Any] = {}
        while True:
            output = _run(network, unseen, use_cache=True, **cache)
            token = int(output.logits[0, -1].argmax())
            if token in self._ends:
                return
            yield token
            cache = next(({name: output[name]} for name in _CACHE_NAMES if name in output), {})
            unseen = [token] if cache else [*unseen, token]

    def text(self, tokens: list[int]) -> str:
        return str(self._tokenizer.decode(tokens, skip_special_tokens=True))

    def log_probabilities(self, network: Any, answer: list[int]) -> Tensor:
        """Return [positions, vocabulary] for the next token, along the passage and then along `answer`."""
        passage = _run(network, self._passage, use_cache=False).logits[0]
        answered = _run(network, self._prompt + answer, use_cache=False).logits[0, len(self._prompt) - 1 :]
        return torch.cat([passage, answered]).log_softmax(-1)


def _run(network: Any, tokens: list[int], **options: Any) -> Any:
    # A forward pass is thousands of small operators, and on a busy machine their threads wait for each other.
    with unsplit_operators():
        return network(torch.tensor([tokens], device=network.device), **options)


def scores(original: Tensor, other: Tensor) -> tuple[float, float]:
    """Return the mean of KL(original ‖ other), and the share of positions with the same likeliest token."""
    kl = (original.exp() * (original - other)).sum(-1).mean().clamp(min=0)
    return float(kl), float((original.argmax(-1) == other.argmax(-1)).float().mean())
