"""Stand-ins for trained weights: rows and columns of unlike size, and a few large outliers."""

import torch
from torch import Tensor


def synthetic_weights(shape: tuple[int, ...], seed: int, device: torch.device) -> Tensor:
    """Return bfloat16 [..., N, K]. `ShardJob.code` writes out the same steps, and a test holds the two together."""
    generator = torch.Generator(device).manual_seed(seed)

    def gains(*size: int) -> Tensor:
        return torch.randn(size, generator=generator, device=device, dtype=torch.float32).mul_(0.2).exp_()

    x = torch.randn(shape, generator=generator, device=device, dtype=torch.float32).mul_(0.02)
    x.mul_(gains(*shape[:-1], 1)).mul_(gains(shape[-1]))
    if x.numel():
        outliers = torch.randint(x.numel(), (x.numel() // 10_000,), generator=generator, device=device)
        x.view(-1)[outliers] *= 8
    return x.bfloat16()
