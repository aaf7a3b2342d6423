"""Makes each unsound change of tests/breaks.py in a copy of the tree, and reports which test then fails.

    python benchmarks/break_prover.py [NUMBER ...]

A break is caught only by a failed assertion of a test that passes without it. Exits with 1 if any is not.
"""

import os
import re
import runpy
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
COPIED = ("certify", "spec", "emit", "programs", "tests")
SECONDS = 120


def pytest(tree: Path, *arguments: str) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-B", "-m", "pytest", "-xq", "--tb=line", "-p", "no:cacheprovider", *arguments]
    environment = os.environ | {"PYTHONPATH": str(tree), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    return subprocess.run(command, cwd=tree, env=environment, capture_output=True, text=True, timeout=SECONDS)


def attempt(tree: Path, file: str, old: str, new: str, tests: tuple[str, ...]) -> tuple[str, str]:
    """What became of a break, and the test that failed."""
    text = (tree / file).read_text()
    if text.count(old) != 1:
        return "does not apply", ""
    (tree / file).write_text(text.replace(old, new))
    try:
        result = pytest(tree, *tests)
    except subprocess.TimeoutExpired:
        return "out of time", ""
    finally:
        (tree / file).write_text(text)
    if (failed := re.search(r"^FAILED (\S+::\w+(?:\[.*?\](?= - |$))?)", result.stdout, re.MULTILINE)) is None:
        return "survived" if result.returncode == 0 else "no test ran", ""
    if not re.search(r"^E +(AssertionError|assert) ?", result.stdout, re.MULTILINE):
        return "crashed", failed[1]
    return "caught" if pytest(tree, failed[1]).returncode == 0 else "fails anyway", failed[1]


def main() -> int:
    breaks = runpy.run_path(str(ROOT / "tests" / "breaks.py"))["BREAKS"]
    numbers, caught = [int(argument) for argument in sys.argv[1:]] or range(len(breaks)), 0
    print("| break | file | outcome | test |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        tree = Path(folder)
        for name in COPIED:
            shutil.copytree(ROOT / name, tree / name, symlinks=True)
        shutil.copy(ROOT / "pyproject.toml", tree)
        for number in numbers:
            change = breaks[number]
            outcome, test = attempt(tree, change.file, change.old, change.new, change.tests)
            caught += outcome == "caught"
            print(f"| {number} | {change.path} | {outcome} | {test.partition('::')[2]} |", flush=True)
    print(f"\n{caught} of {len(numbers)} breaks were caught.")
    return int(caught < len(numbers))


if __name__ == "__main__":
    sys.exit(main())
