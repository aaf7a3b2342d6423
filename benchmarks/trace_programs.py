"""Traces whole programs on a GPU: what the capture costs, and how many launches get a definite verdict.

The program is a small transformer under torch.compile, or with --liger the tests of a checkout of Liger-Kernel.
"""

from __future__ import annotations

import argparse
import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from measure import Target, conclude, machine, table

OPERATORS = ("layer_norm", "geglu", "softmax", "rope", "cross_entropy")
STEPS, WORKERS = 200, 8
VOCABULARY, WIDTH, HEADS, LAYERS, BATCH, LENGTH = 4096, 256, 4, 2, 16, 256


def train(steps: int) -> None:
    import torch
    from torch import nn
    from torch.nn import functional

    class Layer(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.norm, self.project, self.join = (
                nn.LayerNorm(WIDTH),
                nn.Linear(WIDTH, 3 * WIDTH),
                nn.Linear(WIDTH, WIDTH),
            )
            self.mix = nn.Sequential(
                nn.LayerNorm(WIDTH),
                nn.Linear(WIDTH, 4 * WIDTH),
                nn.GELU(),
                nn.Linear(4 * WIDTH, WIDTH),
                nn.Dropout(0.1),
            )

        def forward(self, x: torch.Tensor) -> torch.Tensor:
            parts = self.project(self.norm(x)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
            heard = functional.scaled_dot_product_attention(*parts, is_causal=True)
            x = x + self.join(heard.transpose(1, 2).flatten(2))
            return x + self.mix(x)

    class Transformer(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.words, self.places = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(LENGTH, WIDTH)
            self.layers = nn.Sequential(*(Layer() for _ in range(LAYERS)), nn.LayerNorm(WIDTH))
            self.head = nn.Linear(WIDTH, VOCABULARY)

        def forward(self, tokens: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
            x = self.words(tokens) + self.places(torch.arange(LENGTH, device=tokens.device))
            return functional.cross_entropy(self.head(self.layers(x)).flatten(0, 1), wanted.flatten())

    model = Transformer().cuda()
    compiled, optimiser = torch.compile(model), torch.optim.AdamW(model.parameters())
    ends = []
    for _ in range(steps):
        tokens, wanted = (torch.randint(VOCABULARY, (BATCH, LENGTH), device="cuda") for _ in range(2))
        loss = compiled(tokens, wanted)
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        last = loss.item()
        ends.append(time.perf_counter())
    step = statistics.median(after - before for before, after in pairwise(ends))
    print(f"loss {last:.2f}, and {1e3 * step:.2f} ms a step")


def timed(command: Sequence[str], folder: Path, caches: Path, last: str) -> tuple[float, float]:
    """The seconds until the first line that has `last`, and those after it."""
    variables = {"TRITON_CACHE_DIR": str(caches / "triton"), "TORCHINDUCTOR_CACHE_DIR": str(caches / "inductor")}
    start, reached = time.perf_counter(), None
    with subprocess.Popen(
        command,
        cwd=folder,
        env=os.environ | variables | {"PYTHONUNBUFFERED": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        assert process.stdout
        lines = []
        for line in process.stdout:
            lines.append(line)
            if reached is None and last in line:
                reached = time.perf_counter()
            if " passed" in line or "ms a step" in line:
                print(line, end="", flush=True)
    if reached is None:
        sys.exit(f"{shlex.join(command)} did not finish\n{''.join(lines[-40:])}")
    return reached - start, time.perf_counter() - reached


def measured(name: str, liger: Path | None, operators: Sequence[str], kept: Path) -> tuple[list[object], list[Target]]:
    """Each side starts with empty caches of compiled kernels, and then runs again with those that it filled."""
    report = kept / f"{name}.json"
    flags = ["--no-cache", "--format", "json", "-o", str(report), "--contracts", str(kept / name)]
    if liger:
        plain = [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "-o",
            "log_cli=false",
            "-p",
            "no:cacheprovider",
            "-n",
            str(WORKERS),
        ]
        plain += [f"test/transformers/test_{operator}.py" for operator in operators]
    else:
        plain = [sys.executable, str(Path(__file__).resolve()), "--train", str(STEPS)]

    def traced(flags: Sequence[str]) -> list[str]:
        if liger:
            return [*plain, "--certify", f"--certify-flags={shlex.join(flags)}"]
        return [sys.executable, "-m", "certify", "trace", *flags, "--", *plain]

    with tempfile.TemporaryDirectory() as scratch:
        folder, caches = liger or Path(scratch), Path(scratch)
        alone = [timed(plain, folder, caches / "plain", " passed" if liger else "ms a step") for _ in range(2)]
        cold, proofs = timed(traced(flags), folder, caches / "traced", "certify: the ")
        # With a kernel that none is, nothing is proved a second time.
        warm, _ = timed(traced(["--kernel", "none"]), folder, caches / "traced", "certify: the ")
    # pytest proves before its process ends, and `certify trace` after the program's has.
    before = [own[0] if liger else sum(own) for own in alone]
    verdicts = Counter(kernel["verdict"] for kernel in json.loads(report.read_text())["kernels"])
    row = [name, *(f"{seconds:.1f}" for seconds in (before[0], cold, before[1], warm, proofs))]
    targets: list[Target] = [
        (f"{name}: % added, empty caches", 100 * (cold / before[0] - 1), 10),
        (f"{name}: % added, full caches", 100 * (warm / before[1] - 1), 10),
        (f"{name}: % unknown", 100 * verdicts["unknown"] / verdicts.total(), 10),
    ]
    return [*row, *(verdicts[own] for own in ("proved", "refuted", "unknown"))], targets


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--liger", type=Path, metavar="CHECKOUT")
    parser.add_argument("--operators", nargs="+", default=OPERATORS, metavar="NAME", help="those of Liger-Kernel")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="save the reports and the contracts there")
    parser.add_argument("--train", type=int, metavar="STEPS", help="only run the transformer")
    given = parser.parse_args()
    if given.train:
        train(given.train)
        return
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        kept = (given.keep or Path(scratch)).resolve()
        kept.mkdir(parents=True, exist_ok=True)
        row, targets = measured("liger" if given.liger else "transformer", given.liger, given.operators, kept)
    header = ("program", "cold s", "traced", "warm s", "traced", "proofs s", "proved", "refuted", "unknown")
    table(header, [row])
    conclude(targets)


if __name__ == "__main__":
    main()
