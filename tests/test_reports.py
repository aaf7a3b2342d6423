"""Each format of the report against its golden file. UPDATE_GOLDEN=1 writes them afresh."""

import json
import os
from dataclasses import replace
from pathlib import Path

import pytest
from click import unstyle
from markdown_it import MarkdownIt

from certify import __version__
from certify.diagnostics.errors import InputError
from certify.diagnostics.verdicts import Finding, KernelResult, Note, PropertyResult, Thread, Witness
from certify.report import json as json_report
from certify.report import markdown, text
from certify.report.excerpts import draw
from certify.report.model import Entry, Report
from certify.spec.span import Span

GOLDEN = Path(__file__).with_name("golden")

PTX = Span("shift.cu (PTX)", 41, 2, 13, "\tst.shared.f32 [%r5], %f1;")
RACE = Finding(
    "two threads access `tile[1]` with no barrier between them",
    Span("shift.cu", 9, 5, 7, "    tile[t] = x[t];", via=PTX),
    Witness({"n": 2}, (Thread((0, 0, 0), (1, 0, 0)), Thread((0, 0, 0), (0, 0, 0))), "tile", (1,), {"x[1]": "0.5"}),
    (Note("the other access", Span("shift.cu", 10, 12, 11, "    y[t] = tile[t + 1];")),),
    "put __syncthreads() between them",
)
OBSTACLE = Finding("no bound was found for this loop", Span("shift.cu", 12, text="  while (y[t] > 1) y[t] /= 2;"))
PROVED = Entry(
    KernelResult(
        "row_sum",
        "row_sum.sm86",
        (
            PropertyResult("bounds", "proved", "intervals"),
            PropertyResult("ensures", "proved", "z3", (), "over the reals"),
        ),
        ("1 <= n <= 4096", "buffers do not overlap"),
        seconds=0.25,
    ),
    "sm_86",
    bundled=True,
)
REFUTED = Entry(
    KernelResult(
        "shift<float, 2>",
        "shift.cu",
        (
            PropertyResult("bijection", "unknown", "", (OBSTACLE,)),
            PropertyResult("race", "refuted", "z3", (RACE,)),
            PropertyResult("termination", "unknown", "", (OBSTACLE,)),
        ),
        warnings=(Finding("`tile` is assumed to start on 16 bytes", Span("shift.cu", 3)),),
    ),
    "sm_90",
)
UNKNOWN = Entry(replace(REFUTED.result, properties=REFUTED.result.properties[:1]))
ERROR = InputError("`m` is not defined", Span("scale.toml", 2, 10, 1, 'grid = ["m"]'), "did you mean `n`?")
REPORT = Report((PROVED, REFUTED), (ERROR,))


@pytest.mark.parametrize(
    ("name", "module"), [("report.txt", text), ("report.md", markdown), ("report.json", json_report)]
)
def test_a_report_is_as_its_golden_file(name, module):
    rendered = unstyle(module.render(REPORT)).replace(f'"{__version__}"', '"VERSION"')
    if os.environ.get("UPDATE_GOLDEN"):
        (GOLDEN / name).write_text(rendered, encoding="utf-8")
    assert rendered == (GOLDEN / name).read_text(encoding="utf-8")


def test_the_json_has_the_promised_fields():
    document = json.loads(json_report.render(REPORT))
    kernel = document["kernels"][1]
    (finding,) = kernel["properties"][1]["findings"]
    assert (document["schema"], kernel["verdict"], finding["file"], finding["line"]) == (1, "refuted", "shift.cu", 9)
    assert finding["witness"]["threads"][0] == {"block": [0, 0, 0], "thread": [1, 0, 0]}
    assert (finding["witness"]["buffer"], finding["witness"]["index"]) == ("tile", [1])


@pytest.mark.parametrize(
    ("report", "status"),
    [(Report((PROVED,)), 0), (Report((PROVED, UNKNOWN)), 3), (Report((UNKNOWN, REFUTED)), 1), (REPORT, 2)],
)
def test_bad_input_beats_refuted_which_beats_unknown(report, status):
    assert report.status == status


def test_markup_in_a_users_file_stays_text():
    markup = "``` | <img src=x> [a](b)"
    finding = Finding(markup, Span(markup, 1, text=markup))
    result = KernelResult(markup, markup, (PropertyResult("race", "unknown", "", (finding,)),), (markup,))
    html = MarkdownIt().enable("table").render(markdown.render(Report((Entry(result), PROVED))))
    assert "&lt;img" in html and "<img" not in html and "<a " not in html


def test_carets_stand_under_their_text_past_tabs_and_control_characters():
    *_, line, carets = unstyle(draw("error", Finding("bad", Span("f", 1, 5, 3, "\t\x1b[ bad")))).splitlines()
    assert "\x1b" not in line
    assert line.index("bad") == carets.index("^^^")
