"""One short description per architecture family, composed from shared pieces."""

from shardscope.model.families import deepseek, dense, gemma, glm, llama4, minimax, nemotron, qwen, sparse
from shardscope.model.families.registry import FAMILIES

__all__ = ["FAMILIES", "deepseek", "dense", "gemma", "glm", "llama4", "minimax", "nemotron", "qwen", "sparse"]
