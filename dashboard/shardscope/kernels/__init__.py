"""Quantize-and-pad kernels in torch and Triton, the sharded-layer proof, and timing."""
