"""Checks solutions against their PyTorch references: how much is decided, and how long that takes."""

from __future__ import annotations

import argparse
import json
import os
import re
import statistics
import sys
import tomllib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from measure import Target, check, conclude, machine, sample, table

_MOST_SECONDS = {"Triton": 5, "CUDA": 10}
_DEFINITE = ("proved", "refuted")
_NOT_BUILT, _RAISES = ("the extension does not compile", "the extension cannot be built"), "the code raises"
_REAL_RUN = 170
"""Seconds."""
_PLAIN_RUN = """import runpy, torch
problem, solution = map(runpy.run_path, [{!r}, {!r}])
with torch.no_grad():
    solution["ModelNew"](*problem["get_init_inputs"]()).cuda()(*(own.cuda() for own in problem["get_inputs"]()))
torch.cuda.synchronize()
"""


class Case(NamedTuple):
    solution: Path
    problem: Path
    dynamic: bool = False

    @property
    def arguments(self) -> list[str | Path]:
        return [self.solution, "--reference", self.problem, *["--dynamic"] * self.dynamic]


def listed(folder: Path) -> list[Case]:
    cases = tomllib.loads((folder / "expected.toml").read_text(encoding="utf-8"))["case"]
    return [Case(folder / own["file"], folder / own["reference"], own.get("dynamic", False)) for own in cases]


def speed(folder: Path) -> None:
    """Beside importing PyTorch, and beside a run that only loads the solution, and so only compiles its extension."""
    seconds: dict[str, list[tuple[float, float]]] = {name: [] for name in _MOST_SECONDS}
    for case in listed(folder):
        total, peer = sample(check(*case.arguments)).seconds, sample([sys.executable, "-c", "import torch"]).seconds
        if is_cuda := "cpp_extension" in case.solution.read_text(encoding="utf-8"):
            flags = ["--no-cache", "--arch", "sm_86", *["--dynamic"] * case.dynamic]
            loading = [sys.executable, "-m", "certify", "trace", *flags, "--", sys.executable, case.solution]
            peer = sample(loading).seconds - peer
        seconds["CUDA" if is_cuda else "Triton"].append((total, peer))
    rows, targets = [], list[Target]()
    for name, pairs in ((name, pairs) for name, pairs in seconds.items() if pairs):
        beyond = [total - peer for total, peer in pairs]
        medians = (statistics.median(column) for column in (*zip(*pairs, strict=True), beyond))
        rows.append((name, len(pairs), *(f"{own:.1f}" for own in (*medians, max(beyond)))))
        targets.append((f"{name}: median seconds beyond", statistics.median(beyond), _MOST_SECONDS[name]))
    table(("solutions", "count", "median seconds", "import or compiler", "beyond that", "worst"), rows)
    conclude(targets)


def _worst(properties: list[dict[str, Any]]) -> str:
    verdicts = {own["verdict"] for own in properties}
    return next((own for own in ("refuted", "unknown", "proved") if own in verdicts), "unknown")


def _outcome(case: Case, confirms: bool) -> dict[str, Any]:
    done = sample(check(*case.arguments, "--jobs", "1"))
    kernels = done.kernels if done.output.startswith("{") else []
    properties = [own for kernel in kernels for own in kernel["properties"]]
    findings = [finding for own in properties if own["verdict"] != "proved" for finding in own["findings"]]
    said = "\n".join([*(own["message"] for own in findings), done.errors])
    stage = "does not build" if any(own in said for own in _NOT_BUILT) else "raises" if _RAISES in said else "runs"
    row = {"solution": case.solution.name, "stage": stage, "seconds": round(done.seconds, 1)}
    row["safety"] = _worst([own for own in properties if own["name"] != "ensures"])
    row["equality"] = _worst([own for own in properties if own["name"] == "ensures"])
    row["findings"] = [own["message"] for own in findings] or done.errors.splitlines()[-5:]
    scripts = [(own.get("witness") or {}).get("python") for own in findings]
    if stage != "runs":
        scripts = [_PLAIN_RUN.format(str(case.problem), str(case.solution))]
    if confirms and (script := next(filter(None, scripts), None)):
        row["on the GPU"] = _really(script)
    return row


def _really(script: str) -> list[str]:
    """The last lines that it prints. Solutions name their extensions alike, so each is built in its own folder."""
    with TemporaryDirectory() as folder:
        command = ["timeout", str(_REAL_RUN), sys.executable, "-c", script]
        done = sample(command, os.environ | {"TORCH_EXTENSIONS_DIR": folder})
    lines = f"{done.errors}\n{done.output}".splitlines()
    return [f"status {done.status}", *[own for own in lines if "error:" in own][:2], *lines[-2:]]


def decided(solutions: list[Path], problems: Path, log: Path, jobs: int, confirms: bool) -> None:
    def case(solution: Path) -> Case:
        number = re.search(r"problem_(\d+)", solution.name)
        if not (problem := number and next(problems.glob(f"{number[1]}_*.py"), None)):
            sys.exit(f"{problems} has no problem for {solution}")
        return Case(solution, problem)

    def logged(own: Case) -> dict[str, Any]:
        row = _outcome(own, confirms)
        with log.open("a", encoding="utf-8") as file:
            file.write(json.dumps(row) + "\n")
        return row

    with ThreadPoolExecutor(jobs) as pool:
        rows = list(pool.map(logged, list(map(case, solutions))))
    built = [row for row in rows if row["stage"] != "does not build"]
    print(dict(Counter(row["stage"] for row in rows)))
    counts = {name: Counter(row[name] for row in built) for name in ("safety", "equality")}
    shares = {name: sum(own[verdict] for verdict in _DEFINITE) / len(built) for name, own in counts.items()}
    lines = [
        (name, own["proved"], own["refuted"], own["unknown"], f"{shares[name]:.0%}") for name, own in counts.items()
    ]
    table((f"of {len(built)} that build", "proved", "refuted", "unknown", "definite"), lines)
    print(f"median {statistics.median(row['seconds'] for row in built):.0f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("speed").add_argument("folder", type=Path, help="it lists its cases in expected.toml")
    shares = commands.add_parser("decided")
    shares.add_argument("problems", type=Path, help="a level of KernelBench")
    shares.add_argument("solutions", type=Path, nargs="+", help="each has `problem_N` in its name")
    shares.add_argument("--log", type=Path, default=Path("solutions.jsonl"))
    shares.add_argument("--jobs", type=int, default=1)
    shares.add_argument(
        "--confirm", action="store_true", help="run each witness, and each solution that fails, on a GPU"
    )
    args = parser.parse_args()
    print(machine())
    if args.command == "speed":
        speed(args.folder)
    else:
        decided(args.solutions, args.problems, args.log, args.jobs, args.confirm)


if __name__ == "__main__":
    main()
