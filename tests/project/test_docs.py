"""The manual's examples do what it says, its links lead somewhere, and it leaves no page or flag out."""

import re
import shutil
from importlib.util import find_spec

import pytest
from conftest import missing_for_nvcc, missing_for_nvrtc, missing_for_torch
from support import ROOT
from support.docs import PAGES, matches, steps, tokens

from certify.cli import main

STEPS = {page: list(steps(page)) for page in PAGES}
RUNS = sorted({(page, step.needs) for page in PAGES for step in STEPS[page] if not step.skip})
MISSING = {
    "nvcc": missing_for_nvcc,
    "cuda": lambda: missing_for_nvrtc() and missing_for_nvcc(),
    "torch": missing_for_torch,
    "cvc5": lambda: None if find_spec("cvc5") else "not installed",
}


@pytest.fixture(autouse=True)
def in_a_checkout(tmp_path, monkeypatch):
    (tmp_path / ".git").mkdir()
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (tmp_path / "scripts").symlink_to(ROOT / "scripts")
    monkeypatch.chdir(tmp_path)


def carry_out(some):
    names = {}
    for step in some:
        try:
            step.action(names)
        except Exception as error:
            error.add_note(f"in the example at {step.place}")
            raise


@pytest.mark.parametrize(("page", "needs"), RUNS, ids=["-".join([page.name, *needs]) for page, needs in RUNS])
def test_the_examples_of_a_page_do_what_it_says(page, needs, request):
    for need in needs:
        if problem := MISSING[need]():
            pytest.skip(f"{page.name}: some examples need {need} ({problem})")
    if "nvcc" not in needs and not missing_for_nvrtc():
        request.getfixturevalue("without_nvcc")
    carry_out(step for step in STEPS[page] if step.needs == needs and not step.skip)


@pytest.mark.parametrize("step", [s for page in PAGES for s in STEPS[page] if s.skip], ids=lambda step: step.place)
def test_an_example_that_is_not_run_is_well_formed(step):
    carry_out([step])
    pytest.skip(f"{step.place}: {step.skip}")


@pytest.mark.parametrize(
    "block",
    [
        "text\nsome output",
        "console\n$ certify explain warning\nother words",
        "sh\ncertify check examples/first_row_twice.sm86",
        "sh\ncertify bench softmax --no-such-flag",
        "lisp\n(kernel k (grid 1) (block 1) (out y (f32 1)) (program (Exit)))",
        "toml\ngrid = 1",
        "python\ndef test_it():\n    assert False",
        "text from=README.md\nnot in there",
    ],
)
def test_a_wrong_example_fails(tmp_path, block):
    (tmp_path / "page.md").write_text(f"```{block}\n```\n")
    with pytest.raises(Exception, match=r"in the example at page\.md"):
        carry_out(steps(tmp_path / "page.md"))


def test_output_may_differ_only_in_times_and_where_the_page_says():
    assert matches("a (0.10 s)\n  ...\nd", "a (2.50 s)\nb\nc\nd\n") and not matches("a\nb", "a\nb\nc")
    assert matches("x 10,000", "x 10,400", "5") and not matches("x 10,000", "x 10,600", "5")


def links(page):
    inside = [child for token in tokens(page) for child in token.children or ()]
    targets = [child.attrs.get("href") or child.attrs.get("src") for child in inside]
    return [target.partition("#")[::2] for target in targets if target and "://" not in target]


def anchors(page):
    found = tokens(page)
    titles = [found[at + 1].content for at, token in enumerate(found) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_the_paths_of_sources_resolve(page):
    for file, anchor in links(page):
        target = page.parent / file if file else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{file}#{anchor}"
    folders = "certify|spec|emit|programs|tests|benchmarks|scripts|examples"
    for path in re.findall(rf"`((?:{folders})/[\w/.-]*)`", page.read_text(encoding="utf-8")):
        assert (ROOT / path).exists(), path


def test_the_readme_lists_every_page():
    assert {ROOT / file for file, _ in links(PAGES[0])} >= set(PAGES[1:])


def test_the_readme_shows_the_report_that_the_review_page_makes():
    (shown,) = [token.content for token in tokens(ROOT / "docs/review.md") if "from=report.md" in token.info]
    readme = PAGES[0].read_text(encoding="utf-8").replace(" from=docs/review.md", "")
    assert shown.replace("## ", "#### ") in readme


@pytest.mark.parametrize("command", main.commands)
def test_every_flag_is_documented(command):
    text = "".join((ROOT / "docs" / name).read_text(encoding="utf-8") for name in ("cli.md", "equiv.md"))
    words = set(re.findall(r"--?[A-Za-z][\w-]*", text))
    assert f"certify {command}" in text
    for param in main.commands[command].params:
        assert param.param_type_name == "argument" or words & set(param.opts), param.opts
