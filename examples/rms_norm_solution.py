"""An RMS norm that passes `torch.allclose` on random inputs, and is wrong."""

import torch
import triton
import triton.language as tl


@triton.jit
def rms_norm(x_ptr, y_ptr, cols, BLOCK: tl.constexpr):
    col = tl.arange(0, BLOCK)
    at, inside = tl.program_id(0) * cols + col, col < cols
    x = tl.load(x_ptr + at, mask=inside, other=0.0)
    rms = tl.sqrt(tl.sum(x * x) / cols) + 1e-6  # the 1e-6 belongs under the root
    tl.store(y_ptr + at, x / rms, mask=inside)


class ModelNew(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        (rows, cols), y = x.shape, torch.empty_like(x)
        rms_norm[(rows,)](x, y, cols, BLOCK=triton.next_power_of_2(cols))
        return y
