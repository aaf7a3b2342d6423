"""Sets certify's verdict on a random pipeline against the oracle's."""

import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

from cases import internal_errors

from certify.front.loader import load
from certify.prove.driver import prove
from certify.prove.search import witnesses
from support.pipelines.generator import generate
from support.pipelines.oracle import Truth, examine
from support.pipelines.ptx import contract, ptx

WRONG = ("false proof", "false refutation", "crash")
_LARGEST = {"steps": 600, "blocks": 6}
"""The oracle can go so far after a witness. A refutation that it cannot confirm counts as false."""


@dataclass(frozen=True)
class Trial:
    outcome: str
    """`proved`, `refuted`, `unknown`, or one of `WRONG`."""
    truth: Truth
    message: str = ""
    oracle_cpu: float = 0
    certify_cpu: float = 0


def write(program, folder, name="pipeline"):
    path = Path(folder) / f"{name}.ptx"
    path.write_text(ptx(program))
    path.with_suffix(".toml").write_text(contract(program))
    return path


def judge(seed, timeout):
    program, start = generate(seed), time.process_time()
    truth, middle = examine(program), time.process_time()
    # Only the kernel's verdict is judged, so little time goes to the other properties once one is refuted.
    with tempfile.TemporaryDirectory() as folder, patch.object(witnesses, "AFTER_A_FAULT", 200):
        result = prove(load(write(program, folder))[0], timeout)
    end = time.process_time()
    return Trial(*compare(program, truth, result), middle - start, end - middle)


def compare(program, truth, result):
    """The outcome, the oracle's last word, and a message."""
    if errors := internal_errors(result):
        return "crash", truth, errors[0]
    if result.verdict == "proved":
        return ("false proof", truth, truth.message) if truth.fault else ("proved", truth, "")
    findings = [(c.name, f) for c in result.properties if c.verdict == result.verdict for f in c.findings]
    messages = [f"{name}: {finding.message}" for name, finding in findings]
    message = min(messages, key=lambda text: "it holds if" in text, default="")
    if result.verdict == "unknown":
        return "unknown", truth, message
    sizes = {f.witness.sizes.get(program.size, 1) for _, f in findings if f.witness}
    further = {min(size, _LARGEST[program.size]) for size in sizes} - set(program.sizes)
    if further and not truth.fault:
        truth = examine(program, sorted(further))
    if truth.fault:
        return "refuted", truth, message
    return "false refutation", truth, f"{message} ({program.size} in {sorted(sizes)})"
