"""A program for a real GPU, which branches on data and changes tensors in ways that PyTorch does not count."""

import torch
import tritons

table = torch.randn(64, 32, device="cuda")
if table.abs().sum() > 0:
    tritons.gathered(table[:50], torch.arange(50, device="cuda"))
    tritons.gathered(table[:40], torch.arange(41, device="cuda"))

for _ in range(2):
    x = torch.empty(1000, device="cuda")
    x.data.normal_()
    assert torch.equal(tritons.copied(x), x)
tritons.copied(torch.empty(500, device="cuda"))
tritons.copied_with_tuning(table.flatten()[:384])


@torch.jit.script
def blank(x):
    return torch.zeros_like(x)


assert not blank(x).any()
compiled = torch.compile(lambda x, slack: tritons.copied(x + torch.zeros_like(x), slack).sin())
for slack in (0, 0, 1):
    compiled(x[:700], slack)
