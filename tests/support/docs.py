"""Reads the manual's fenced blocks into steps, each of which does what a reader would do with its block.

The steps of a page run in order, in a folder of their own that has `examples/` and `scripts/`.

    after a paragraph that ends in `FILE`:   the block is saved as FILE, or applied to it if it is a `diff`
    lisp, toml, yaml                         proved, loaded as a contract, parsed
    python                                   run, with its `test_` functions; a page's blocks share their names
    sh                                       each line is run, and exits with 0 or with its `# exits N`
    lines that start with `$ `               the same, and the output is compared, times aside; `...` is any text

Words after the language:

    needs=cuda,torch       what the machine must have, or `nvcc` or `cvc5`; steps that build on each other need the same
    skip="why"             it is not run, and the test run says why
    from=FILE              the block is an excerpt of FILE
    within=5               its numbers may be out by this many percent
    usage                  a synopsis, whose commands and flags must exist

Any other block fails.
"""

import os
import re
import shlex
import subprocess
import sys
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import yaml
from click.testing import CliRunner
from markdown_it import MarkdownIt

import certify
from certify.cli import main
from certify.front.contracts.reader import parse_contracts
from certify.front.source import Source
from support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "spec/manual.md"]
NEVER_RUN = {
    r"certify (bench|tune) ": "needs a GPU, and its times do not repeat",
    r"(\w+=\S+ )*python benchmarks/": "it is a benchmark or a long run",
    r"(\w+=\S+ )*(pytest|scripts/test|\.ci/run)\b": "it runs the tests",
    r"pip |scripts/certify ": "needs a network to install packages",
}
TIME = re.compile(r"\d+\.\d+ s\b")
NUMBER = re.compile(r"\b\d[\d,]*")


@dataclass(frozen=True)
class Step:
    place: str
    action: Callable[[dict], None]
    """It is given the page's Python names. That of a skipped step only checks its form."""
    needs: tuple[str, ...] = ()
    skip: str = ""


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def steps(page):
    found = tokens(page)
    for at, token in enumerate(found):
        if token.type in ("fence", "code_block"):
            lead = found[at - 2].content if at > 1 and found[at - 1].type == "paragraph_close" else ""
            file = re.search(r"`([\w./-]+\.\w+)`:$", lead)
            yield from _block(page.name, token.map[0] + 1, token.info, token.content, file and Path(file[1]))


def _block(page, line, info, text, file):
    language, *words = shlex.split(info) or [""]
    options = dict(word.partition("=")[::2] for word in words)
    needs, skip = tuple(filter(None, options.get("needs", "").split(","))), options.get("skip", "")
    if language == "sh" or text.startswith("$ "):
        for offset, command, output in _commands(text, transcript=language != "sh"):
            why = skip or next((why for start, why in NEVER_RUN.items() if re.match(start, command)), "")
            action = partial(_well_formed, command) if why else partial(_run, command, output, options.get("within"))
            yield Step(f"{page}:{line + offset}", action, needs, why)
        return
    if "from" in options:
        action = partial(_excerpt, Path(options["from"]), text)
    elif "usage" in options:
        action = partial(_usage, text)
    elif file:
        action = partial(_patch if language == "diff" else _save, file, text)
    elif language == "python":
        action = partial(_compile if skip else _execute, text)
    else:
        action = partial({"lisp": _prove, "toml": _contract}.get(language, _unknown), text)
    yield Step(f"{page}:{line}", action, needs, skip)


def _commands(text, transcript):
    """Each with its line in the block, and with its output if that is shown."""
    pattern = r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)" if transcript else r"^(?!#)((?:.*\\\n)*.+)()"
    for found in re.finditer(pattern, text, re.MULTILINE):
        yield text.count("\n", 0, found.start()) + 1, found[1].replace("\\\n", ""), found[2] if transcript else None


def matches(shown, actual, within=None):
    shown, actual = (TIME.sub("0 s", re.sub(r" +$", "", text, flags=re.MULTILINE)).strip() for text in (shown, actual))
    if within:
        said, seen = ([int(n.replace(",", "")) for n in NUMBER.findall(text)] for text in (shown, actual))
        close = all(abs(a - b) <= max(a * int(within) / 100, 50) for a, b in zip(said, seen, strict=False))
        return close and NUMBER.sub("0", shown).split() == NUMBER.sub("0", actual).split()
    return bool(re.fullmatch(".*?".join(map(re.escape, re.split(r"\s*\.\.\.\s*", shown))), actual, re.DOTALL))


def _run(command, shown, within, names):
    words = shlex.split(command, comments=True)
    if words[0] == "certify" and not {"|", "&&", ">"} & set(words):
        result = CliRunner().invoke(main, words[1:], catch_exceptions=False)
        status, output = result.exit_code, result.output
    else:
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        shell = ["bash", "-eo", "pipefail", "-c", f"exec 2>&1; {command}"]
        done = subprocess.run(shell, env=os.environ | {"PATH": path}, capture_output=True, text=True, timeout=120)
        status, output = done.returncode, done.stdout
    stated = re.search(r"# exits (\d+)", command)
    assert status == (int(stated[1]) if stated else 0), f"`{command}` exits with {status}:\n{output}"
    assert shown is None or matches(shown, output, within), f"`{command}` prints:\n{output}"


def flags(command):
    return {flag for param in main.commands[command].params for flag in (*param.opts, *param.secondary_opts)}


def _usage(text, names=None):
    for command, rest in re.findall(r"certify (\w+)((?:.|\n )*)", text):
        used = set(re.findall(r"(?<![\w-])--?[A-Za-z][\w-]*", rest))
        assert used <= flags(command), f"`certify {command}` has no {used - flags(command)}"


def _well_formed(command, names):
    _usage(command.partition("#")[0])
    for path in re.findall(r"\b(?:benchmarks|scripts|tests)/[\w/.-]+", command):
        assert (ROOT / path).exists(), f"there is no {path}"


def _excerpt(file, text, names):
    actual = (file if file.exists() else ROOT / file).read_text(encoding="utf-8")
    assert matches(f"...{text}...", actual), f"{file} has:\n{actual}"


def _save(file, text, names):
    if file.name == "pyproject.toml":
        tomllib.loads(text)
    elif file.suffix == ".toml":
        _contract(text, names)
    elif file.suffix in (".yml", ".yaml"):
        yaml.safe_load(text)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text, encoding="utf-8")


def _patch(file, diff, names):
    old, new = ("".join(line[1:] for line in diff.splitlines(True) if line[0] != other) for other in "+-")
    text = file.read_text(encoding="utf-8")
    assert text.count(old) == 1, f"the change does not fit {file}"
    file.write_text(text.replace(old, new), encoding="utf-8")


def _compile(text, names):
    compile(text, "example", "exec")


def _execute(text, names):
    exec(text, names)
    for name in re.findall(r"^def (test_\w+)", text, re.MULTILINE):
        names[name]()


def _prove(text, names):
    Path("example.sm86").write_text(text, encoding="utf-8")
    certify.assert_proved("example.sm86")


def _contract(text, names):
    assert parse_contracts(Source("example.toml", text))


def _unknown(text, names):
    raise AssertionError("nothing checks this block; tests/support/docs.py lists the kinds")
