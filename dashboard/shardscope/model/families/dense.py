"""Llama and the models shaped like it."""

from shardscope.model.decoder import Decoder
from shardscope.model.families.registry import family
from shardscope.model.weights import Trait


@family("LlamaForCausalLM")
@family("MistralForCausalLM")
@family("Qwen2ForCausalLM")
@family("Exaone4ForCausalLM")
@family("HunYuanDenseV1ForCausalLM", Trait.NO_SGLANG_PP, Trait.NO_ATTENTION_DP)
def llama(model: Decoder) -> None:
    model.attention()
    model.mlp()
    model.vocabulary()


@family("CohereForCausalLM", Trait.NO_SGLANG_PP, Trait.NO_ATTENTION_DP)
@family("Cohere2ForCausalLM", Trait.NO_SGLANG_PP, Trait.NO_ATTENTION_DP)
def cohere(model: Decoder) -> None:
    model.attention()
    model.mlp()
    model.vocabulary(tied=True)
