"""The reference for rms_norm_solution.py, in KernelBench's form."""

import torch


class Model(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x / torch.sqrt(x.square().mean(-1, keepdim=True) + 1e-6)


def get_inputs() -> list[torch.Tensor]:
    return [torch.randn(64, 1000)]


def get_init_inputs() -> list[object]:
    return []
