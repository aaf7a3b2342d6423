"""What `--baseline` says of a change, and above all of a contract that was weakened."""

import json
import re
import shutil
from pathlib import Path

import pytest
from support import DATA
from support.review import (  # noqa: F401
    CONTRACT,
    ENTRY,
    GUARD,
    HEAD,
    certify,
    edit,
    in_a_repository,
    rename,
    report,
    write_kernel,
)

from certify.api.review import weakening
from certify.front.contracts.reader import read_contracts
from certify.report.contracts import fields

RANGE = "40 <= n <= 4096"


def ranked(old, new, base=CONTRACT):
    assert old in base
    contracts = []
    for text in (base, base.replace(old, new)):
        Path("c.toml").write_text(text)
        contracts.append(read_contracts(Path("c.toml"))[0].contract)
    pairs = (contracts, contracts[::-1])
    return [weakening.amendments(json.loads(json.dumps(fields(before))), after) for before, after in pairs]


def effects(amendments):
    return [amendment.effect for amendment in amendments]


@pytest.mark.parametrize(
    ("narrower", "first"),
    [("40 <= n <= 4095", 4096), (f"{RANGE} and n % 8 == 0", 41), (f"{RANGE} and n != 777", 777), ("n in (40, 41)", 42)],
)
def test_narrower_sizes_weaken_and_the_smallest_one_lost_is_shown(narrower, first):
    (lost,), (gained,) = ranked(RANGE, narrower)
    assert (lost.effect, lost.sizes, lost.span.line) == ("weakened", {"n": first}, 4)
    assert (gained.effect, gained.sizes) == ("strengthened", {"n": first})


@pytest.mark.parametrize("same", ["39 < n < 4097", f"{RANGE} and n * n < 2**31", "n >= 40 and cdiv(n, 32) <= 128"])
def test_the_same_sizes_in_other_words_are_no_change(same):
    assert ranked(RANGE, same) == [[], []]


def test_sizes_that_are_gained_do_not_hide_those_that_are_lost():
    assert list(map(effects, ranked(RANGE, "41 <= n <= 100000"))) == [["weakened"], ["weakened"]]


def test_what_the_solver_cannot_decide_is_flagged(monkeypatch):
    monkeypatch.setattr(weakening, "_SECONDS", -1.0)
    assert effects(ranked(RANGE, f"{RANGE} and n % 8 == 0")[0]) == ["changed"]


def test_a_condition_behind_a_new_size_is_flagged():
    forward, back = ranked(f'["{RANGE}"]', f'["{RANGE}", "n == 32 * k"]\nsizes = ["k"]')
    assert effects(forward) == effects(back) == ["changed"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('ensures = ["y[i] = x[i]"]', ""),
        ("y[i] = x[i]", "y[i] ~= x[i]"),
        ("y[i] = x[i]", "y[i] = x[i] where i < 3"),
        ("out f32[n]", "out f32[n] rewrite"),
        ("out f32[n]", "inout f32[n]"),
        ("in f32[n]", "inout f32[n]"),
        ("in f32[n]", "in f32[n] align 512"),
        ("block = 32", 'block = 32\nwritten = ["y[i] where i < 3"]'),
        ("block = 32", "block = 32\nlarge_shared = true"),
    ],
)
def test_promising_less_weakens_and_the_reverse_strengthens(old, new):
    assert list(map(effects, ranked(old, new))) == [["weakened"], ["strengthened"]]


@pytest.mark.parametrize("narrower", ["values 0..(n - 1)", "values 1..n", "values 0..n distinct"])
def test_assuming_more_of_an_index_buffer_weakens(narrower):
    base = f'{CONTRACT}ids = "in i32[n] values 0..n"\n'
    assert list(map(effects, ranked("values 0..n", narrower, base))) == [["weakened"], ["strengthened"]]


@pytest.mark.parametrize(
    ("old", "new"), [("= x[i]", "= x[0]"), ("in f32[n]", "in f32[n + 31]"), ("cdiv(n, 32)", "n / 32")]
)
def test_another_claim_is_flagged_as_changed(old, new):
    assert list(map(effects, ranked(old, new))) == [["changed"], ["changed"]]


RICH = """grid = ["cdiv(cols, 32)", "rows"]
block = 32
sizes = ["vocab", "pad"]
requires = ["1 <= rows <= 100", "1 <= cols <= 4096", "1 <= vocab <= 999", "pad in (0, 8)"]
ensures = ["out[r, c] = gain * sum(k, pad, table[ids[r], c + k]) where c < 7"]
written = ["out[r, c] where c < cols - 1"]
[params]
table = "in f32[vocab, cols + pad]"
ids = "in i32[rows] values 0..vocab"
out = "out f32[rows, cols]"
gain = "f32"
rows = "i32"
cols = "i32"
"""


@pytest.mark.parametrize(
    "names",
    [
        {"rows": "height", "cols": "width", "gain": "alpha"},
        {"rows": "cols", "cols": "rows"},
        {"vocab": "pad", "pad": "vocab"},
        {"vocab": "v", "pad": "p", "out": "y", "table": "out", "ids": "values"},
        {"r": "i", "c": "k", "k": "rows", "rows": "r"},
    ],
)
@pytest.mark.parametrize("sizes", ['"vocab", "pad"', '"pad", "vocab"'])
def test_other_names_are_no_change_and_hide_none(names, sizes):
    def respelt(text):
        return re.sub(r"\w+\b(?! f32)", lambda word: names.get(word[0], word[0]), text)

    same = RICH.replace('"vocab", "pad"', sizes)
    assert ranked(RICH, respelt(same), RICH) == [[], []]
    for old, new in (
        ("<= 4096", "<= 100"),
        ("<= 999", "<= 99"),
        ("0..vocab", "1..vocab"),
        ("i32[rows]", "i32[rows] align 512"),
    ):
        assert list(map(effects, ranked(RICH, respelt(same.replace(old, new)), RICH))) == [
            ["weakened"],
            ["strengthened"],
        ]
    assert effects(ranked(RICH, respelt(same.replace("c + k", "k + k")), RICH)[0]) == ["changed"]


def test_a_new_parameter_does_not_hide_a_narrowing_under_a_new_name():
    new = re.sub(r"\bn\b", "count", CONTRACT).replace("<= 4096", "<= 64 and step > 0")
    new = new.replace("[params]", '[params]\nstep = "i32"')
    assert [a.sizes for a in ranked(CONTRACT, new)[0] if a.effect == "weakened"] == [{"count": 65}]


def changes(line="."):
    return report(f"{line} --baseline old.json")["changes"]["kernels"]


def test_a_kernel_that_is_broken_and_then_excused_by_its_contract():
    certify("check . --format json -o old.json")
    assert changes() == []
    edit("copy.ptx", GUARD, "")
    (broken,) = changes()
    assert (broken["before"], broken["after"], broken["contract"]) == ("proved", "refuted", [])
    assert {"name": "bounds", "before": "proved", "after": "refuted"} in broken["properties"]
    edit("copy.toml", RANGE, f"{RANGE} and n % 32 == 0")
    for format_ in ("text", "markdown", "sarif", "html"):
        result = certify(f"check . --baseline old.json --format {format_}")
        assert result.exit_code == 0 and "contract weakened" in result.stdout and "first at n = 40" in result.stdout


def test_flags_that_narrow_the_proof_show_too():
    certify("check . --format json -o old.json")
    (change,) = changes(". --set n=40 --arch sm_90")
    assert [(a["effect"], a.get("sizes")) for a in change["contract"]] == [("weakened", {"n": 41}), ("changed", None)]


def test_moving_a_kernel_does_not_hide_a_weakening_and_dropping_one_shows():
    write_kernel("other")
    certify("check . --jobs 1 --format json -o old.json")
    write_kernel("moved/copy")
    edit("moved/copy.toml", "4096", "64")
    found = [(c["file"], c["after"], [a["effect"] for a in c["contract"]]) for c in changes("moved")]
    assert found == [("moved/copy.ptx", "proved", ["weakened"]), ("other.ptx", None, [])]
    assert "[!WARNING]" in certify("check copy.ptx --baseline old.json --format markdown").stdout


def outline(line="."):
    return [(c["name"], c["after"], [a["effect"] for a in c["contract"]]) for c in changes(line)]


@pytest.mark.parametrize("stem", ["copy", "moved/clone"])
@pytest.mark.parametrize("names", [{}, {"x": "y", "y": "x", "n": "count"}])
def test_a_renamed_kernel_is_held_to_its_old_contract(stem, names):
    certify("check . --format json -o old.json")
    rename("copy", stem, copy="clone", **names)
    assert outline() == [("clone", "proved", [])]
    assert "1 kernel renamed" in (comment := certify("check . --baseline old.json --format markdown").stdout)
    assert "WARNING" not in comment
    edit(f"{stem}.ptx", GUARD, "")
    edit(f"{stem}.toml", "4096", f"4096 and {names.get('n', 'n')} % 32 == 0")
    assert outline() == [("clone", "proved", ["weakened"])]
    assert changes()[0]["formerly"] == {"name": "copy", "file": "copy.ptx"}
    for format_ in ("text", "markdown", "sarif", "html"):
        assert "in place of" in certify(f"check . --baseline old.json --format {format_}").stdout


def test_kernels_that_are_renamed_together_each_find_their_own_contract():
    write_kernel("small")
    edit("small.toml", "4096", "64")
    certify("check . --jobs 1 --format json -o old.json")
    rename("small", "a", copy="first")
    rename("copy", "b", copy="second")
    assert outline() == [("first", "proved", []), ("second", "proved", [])]
    edit("b.toml", "4096", "64")
    assert [effects for _, _, effects in outline()] == [["weakened"], []]


@pytest.mark.parametrize("stem", ["copy", "moved"])
def test_a_new_kernel_with_the_old_contract_does_not_cover_for_a_narrowed_one(stem):
    certify("check . --format json -o old.json")
    write_kernel("new")
    rename("new", "new", copy="other")
    rename("copy", stem, copy="clone")
    edit(f"{stem}.toml", "4096", "64")
    assert outline()[0] == ("clone", "proved", ["weakened"])


def test_a_kernel_that_claims_something_else_is_no_successor():
    certify("check . --format json -o old.json")
    rename("copy", "copy", copy="clone")
    edit("copy.toml", "in f32[n]", "in f32[n + 1]")
    assert outline() == [("copy", None, []), ("clone", "proved", [])]


@pytest.mark.parametrize("how", ["unnamed", "excluded"])
def test_a_kernel_that_is_still_there_unchecked_was_not_renamed(how):
    certify("check . --format json -o old.json")
    if how == "unnamed":
        Path("copy.ptx").write_text(HEAD + ENTRY + ENTRY.replace("copy", "clone"))
        edit("copy.toml", "copy", "clone")
    else:
        write_kernel("new")
        rename("new", "new", copy="clone")
        Path("pyproject.toml").write_text('[tool.certify]\nexclude = ["copy.ptx"]')
    assert outline() == [("copy", None, []), ("clone", "proved", [])]
    assert "nothing is checked any longer for `copy`" in certify("check . --baseline old.json --format sarif").stdout
    edit("copy.toml" if how == "unnamed" else "new.toml", "4096", "64")
    assert outline() == [("clone", "proved", ["weakened"]), ("copy", None, [])]


def test_with_changed_files_only_the_kernels_that_are_gone_are_missed():
    write_kernel("other")
    certify("check . --jobs 1 --format json -o old.json")
    assert changes("--changed copy.toml") == []
    Path("other.ptx").unlink()
    assert [(c["file"], c["after"]) for c in changes("--changed other.ptx")] == [("other.ptx", None)]


def test_a_report_of_the_first_release_serves_as_a_baseline():
    shutil.copy(DATA / "first_release" / "report.json", "old.json")
    assert changes() == []
    rename("copy", "moved/clone", copy="clone", n="count")
    assert outline() == [("clone", "proved", [])]
    edit("moved/clone.toml", "4096", "64")
    assert [a["sizes"] for a in changes()[0]["contract"]] == [{"count": 65}]


def test_what_a_baseline_lacks_is_said():
    old = report("copy.ptx missing.ptx")
    del old["kernels"][0]["contract"]
    Path("old.json").write_text(json.dumps(old))
    assert "1 contract changed; the baseline could not check 1 input" in certify("check . --baseline old.json").stdout


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("{", ""),
        ('"schema": 1', '"schema": 2'),
        ('"proved"', "7"),
        ('"<="', '"system"'),
        ('"sizes"', '"s"'),
        ('"shape": [', '"shape": [7,'),
    ],
)
def test_a_damaged_baseline_is_bad_input(old, new):
    certify("check . --format json -o old.json")
    edit("old.json", old, new)
    result = certify("check . --baseline old.json")
    assert result.exit_code == 2 and "old.json" in result.stderr and not result.stdout


@pytest.mark.parametrize("key", ["cooperative", "in_order"])
def test_a_promise_about_how_blocks_are_scheduled_weakens(key):
    assert list(map(effects, ranked("block = 32", f"block = 32\n{key} = true"))) == [["weakened"], ["strengthened"]]


@pytest.mark.parametrize(
    ("old", "new"),
    [("block = 32", "block = 32\ncluster = [2]"), ("[32]", "[16]"), ("[32]", "[32] swizzle 128")],
)
def test_another_cluster_or_tensor_map_is_a_change(old, new):
    base = CONTRACT.replace("in f32[n]", "in f32[n] tensormap [32]")
    assert list(map(effects, ranked(old, new, base))) == [["changed"], ["changed"]]
