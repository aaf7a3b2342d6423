"""Traces whole programs on a GPU: what the capture costs, and how many launches get a definite verdict.

The program is a small transformer under torch.compile, or with --liger the tests of a checkout of Liger-Kernel.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

from measure import Target, conclude, machine, table

OPERATORS = ("layer_norm", "geglu", "softmax", "rope", "cross_entropy")
STEPS, WORKERS = 200, 6
PROGRAM_ENDS, CAPTURE_ENDS = r"ms a step|(passed|failed|skipped).* in [\d.]+s", "^certify: the "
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
    """The seconds until the first line that matches `last`, and those after it."""
    variables = {"TRITON_CACHE_DIR": str(caches / "triton"), "TORCHINDUCTOR_CACHE_DIR": str(caches / "inductor")}
    environment = os.environ | variables | {"PYTHONUNBUFFERED": "1"}
    start, reached, lines = time.perf_counter(), None, []
    with subprocess.Popen(
        command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        for line in process.stdout or ():
            lines.append(line)
            if reached is None and re.search(last, line):
                reached = time.perf_counter()
            if re.search(f"{PROGRAM_ENDS}|{CAPTURE_ENDS}", line):
                print(f"{caches.name}, after {time.perf_counter() - start:.1f} s: {line}", end="", flush=True)
    if reached is None:
        sys.exit(f"{shlex.join(command)} did not finish\n{''.join(lines[-40:])}")
    return reached - start, time.perf_counter() - reached


def commands(liger: Path | None, operators: Sequence[str], flags: Sequence[str]) -> tuple[list[str], list[str]]:
    """Without certify, and with it."""
    if liger:
        plain = [sys.executable, "-m", "pytest", "-q", "-o", "log_cli=false", "-p", "no:cacheprovider"]
        plain += ["-n", str(WORKERS), *(f"test/transformers/test_{operator}.py" for operator in operators)]
        return plain, [*plain, "--certify", f"--certify-flags={shlex.join(flags)}"]
    plain = [sys.executable, str(Path(__file__).resolve()), "--train", str(STEPS)]
    return plain, [sys.executable, "-m", "certify", "trace", *flags, "--", *plain]


def measure(liger: Path | None, operators: Sequence[str], rounds: int, scratch: Path, kept: Path) -> None:
    """Each side starts with empty caches of compiled kernels, and keeps them from round to round.

    The tests mostly compile, so their two sides run at once and a busy spell slows both. Those of the transformer
    would wait for each other on the GPU.
    """
    report, rows, targets = kept / "report.json", [], list[Target]()
    proving = ["--no-cache", "--format", "json", "-o", str(report), "--contracts", str(kept / "contracts")]
    for number in range(1, rounds + 1):
        # No kernel has this name, so only the last round proves any.
        plain, traced = commands(liger, operators, proving if number == rounds else ["--kernel", "none"])
        with ThreadPoolExecutor(2 if liger else 1) as pool:
            without = pool.submit(timed, plain, liger or scratch, scratch / "plain", PROGRAM_ENDS)
            captured, proofs = pool.submit(timed, traced, liger or scratch, scratch / "traced", CAPTURE_ENDS).result()
        # pytest proves before its process ends, and `certify trace` after the program's has.
        alone = without.result()[0] if liger else sum(without.result())
        rows.append((number, f"{alone:.1f}", f"{captured:.1f}", f"{proofs:.1f}" * (number == rounds)))
        targets.append((f"% added in round {number}", 100 * (captured / alone - 1), 10))
    verdicts = Counter(kernel["verdict"] for kernel in json.loads(report.read_text())["kernels"])
    table(("round", "program, s", "captured, s", "proofs, s"), rows)
    table(list(verdicts), [list(verdicts.values())])
    conclude([*targets, ("% unknown", 100 * verdicts["unknown"] / verdicts.total(), 10)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--liger", type=Path, metavar="CHECKOUT")
    parser.add_argument("--operators", nargs="+", default=OPERATORS, metavar="NAME", help="those of Liger-Kernel")
    parser.add_argument("--rounds", type=int, default=2, help="all but the first find their kernels compiled")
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
        measure(given.liger, given.operators, given.rounds, Path(scratch), kept)


if __name__ == "__main__":
    main()
