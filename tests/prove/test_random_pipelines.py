"""The prover against an oracle that explores interleavings, on random pipelines, and that oracle on known ones.

CERTIFY_RANDOM=START:STOP runs those seeds in place of the few that CI does. For a long run,
benchmarks/check_pipelines.py.
"""

import json
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import pytest
from randomised import seeds
from support import ROOT
from support.pipelines import program as p
from support.pipelines.generator import FAMILIES, generate
from support.pipelines.oracle import every_state, examine
from support.pipelines.program import Cell
from support.pipelines.threads import ALL_LANES, Fault, Launch
from support.pipelines.trial import WRONG, compare, judge, write

from certify.diagnostics.verdicts import Witness
from certify.front.loader import load
from certify.spec import ir

FULL, EMPTY, TILE, ROW = Cell("full", "s % 2"), Cell("empty", "s % 2"), Cell("ring", "s % 2 * 32"), "s * 32"
BOTH = p.Sync(0, range(2))
ACQUIRE, EXPECT = p.Wait(EMPTY, "s // 2 & 1 ^ 1"), p.Arrive(FULL, 128)
FETCH, SEND = p.BulkLoad(TILE, Cell("x", ROW), 32, FULL), p.BulkStore(Cell("y", ROW), TILE, 32)
WAIT, RELEASE = p.Wait(FULL, "s // 2 & 1"), p.Arrive(EMPTY)
MINE = Cell("ring", "s % 2 * 32 + lane")
READ, WRITE = p.Load("v", MINE), p.Store(Cell("y", f"{ROW} + lane"), "v")


def first(*body):
    return p.If("lane == 0", list(body))


PRODUCER, CONSUMER = (first(ACQUIRE, EXPECT, FETCH),), (WAIT, READ, RELEASE, WRITE)


def ring(producer=PRODUCER, consumer=CONSUMER, readers=32, sync=(BOTH,)):
    """One warp fills two stages from x, and another copies them to y."""
    arrays = {"x": p.Array("in", "f32", ("steps", 32)), "y": p.Array("out", "f32", ("steps", 32))}
    arrays["ring"] = p.Array("shared", "f32", (2, 32))
    arrays["full"] = arrays["empty"] = p.Array("shared", "mbarrier", (2,))
    setup = p.If("tid == 0", [p.For("s", "0", "2", [p.Setup(FULL, 1), p.Setup(EMPTY, readers)])])
    roles = p.If("warp == 0", [p.For("s", "0", "steps", producer)], [p.For("s", "0", "steps", consumer)])
    formula = p.Formula("y", "y[s, t] = x[s, t]", lambda cell, _: [("x", cell)])
    return p.Program("ring", 2, arrays, [setup, *sync, roles], (1, 2, 3, 4, 5), formulas=(formula,))


def resending(*order):
    return ring(consumer=[WAIT, READ, p.Store(MINE, "v"), *order], readers=1)


SENT = first(SEND, p.Commit(), p.Drain(0), RELEASE)
RINGS = {
    "as it should be": (ring(), "", None),
    "bytes land before they are expected": (ring([first(ACQUIRE, FETCH, EXPECT)]), "", None),
    "bytes are expected after the arrival": (
        ring([first(ACQUIRE, p.Arrive(FULL), p.Expect(FULL, 128), FETCH)]), "race", 1),
    "too many bytes": (ring([first(ACQUIRE, p.Arrive(FULL, 256), FETCH)]), "deadlock", 1),
    "no first barrier": (ring(sync=()), "setup", 1),
    "no wait for an empty stage": (ring([first(EXPECT, FETCH)]), "phase", 3),
    "a parity that never flips": (ring(consumer=[p.Wait(FULL, "0"), READ, RELEASE, WRITE]), "race", 3),
    "a release before the read": (ring(consumer=[WAIT, RELEASE, READ, WRITE]), "race", 3),
    "one reader too many": (ring(readers=33), "deadlock", 3),
    "one reader too few": (ring(readers=31), "phase", 1),
    "one lane releases for its warp": (
        ring(consumer=[WAIT, READ, p.SyncWarp(), first(RELEASE), WRITE], readers=1), "", None),
    "an election orders no read": (ring(consumer=[WAIT, READ, p.Elected([RELEASE]), WRITE], readers=1), "race", 3),
    "idle lanes are lapped": (ring([ACQUIRE, first(EXPECT, FETCH)]), "deadlock", 1),
    "an election keeps them in step": (ring([ACQUIRE, p.Elected([EXPECT, FETCH])]), "", None),
    "another lane may be elected": (ring([first(ACQUIRE), p.Elected([EXPECT, FETCH])]), "race", 3),
    "the same row each time": (ring([first(ACQUIRE, EXPECT, replace(FETCH, source=Cell("x")))]), "value", 2),
    "a proxy fence in each writer": (resending(p.ProxyFence(), p.SyncWarp(), SENT), "", None),
    "a proxy fence in the sender": (resending(p.SyncWarp(), first(p.ProxyFence()), SENT), "", None),
    "a proxy fence off the path": (resending(first(p.ProxyFence()), p.SyncWarp(), SENT), "proxy", 1),
    "a store that is not committed": (
        resending(p.ProxyFence(), p.SyncWarp(), first(SEND, p.Drain(0), RELEASE)), "in flight", 1),
}  # fmt: skip


@pytest.mark.parametrize("name", RINGS)
def test_the_oracle_on_rings_whose_answer_is_known(name):
    program, fault, steps = RINGS[name]
    truth = examine(program, states=0)
    assert (truth.fault, truth.size if fault else None) == (fault, steps)


def least_faulty_size(program):
    for size in program.sizes:
        try:
            assert all(every_state(Launch(program, size, elected=lane), 20_000) >= 0 for lane in (0, 31))
        except Fault:
            return size
    return None


@pytest.mark.parametrize("name", RINGS)
def test_visiting_every_state_gives_the_same_answers(name):
    program, _, steps = RINGS[name]
    assert least_faulty_size(program) == steps


def test_two_lanes_stand_for_their_warp():
    small = [program for program in map(generate, range(90)) if program.warps <= 2 and program.slips]
    faulty = [bool(examine(program, (2,), states=0).fault) for program in small if program.size == "steps"]
    assert faulty == [bool(examine(program, (2,), ALL_LANES, 0).fault) for program in small if program.size == "steps"]
    assert set(faulty) == {False, True}


FLAG = Cell("flag")
SET, SEE, FENCE, WEAK = p.Publish(FLAG, "1"), p.Poll(FLAG, "1"), p.Fence(), p.Fence("acq_rel")


def lead(*body):
    return p.If("tid == 0", list(body))


@pytest.mark.parametrize(
    ("writer", "reader", "launch", "fault"),
    [
        ([BOTH, lead(replace(SET, order="release"))], [replace(SEE, order="acquire")], "in_order", ""),
        ([BOTH, lead(WEAK, SET)], [lead(SEE, WEAK), BOTH], "cooperative", ""),
        ([FENCE, BOTH, lead(SET)], [lead(SEE), BOTH, FENCE], "in_order", ""),
        ([WEAK, BOTH, lead(WEAK, SET)], [lead(SEE), BOTH], "in_order", "race"),
        ([lead(FENCE), BOTH, lead(SET)], [SEE, FENCE], "in_order", "race"),
        ([BOTH, lead(p.Fence("sc", "cta"), SET)], [SEE, FENCE], "in_order", "race"),
        ([BOTH, lead(FENCE, SET)], [SEE, FENCE], "", "deadlock"),
    ],
)
def test_the_oracle_on_one_block_that_hands_a_row_to_another(writer, reader, launch, fault):
    arrays = {"x": p.Array("in", "f32", (64,)), "y": p.Array("zeroed", "f32", (64,))}
    arrays["flag"] = p.Array("zeroed", "i32", (1,))
    copy = [p.Load("v", Cell("x", "tid")), p.Store(Cell("y", "tid"), "v")]
    body = [p.If("block == 0", copy + writer, reader + copy)]
    truth = examine(p.Program("flag", 2, arrays, body, (2,), "blocks", launch=launch))
    assert (truth.fault, truth.complete) == (fault, True)


def test_the_generator_and_the_oracle_import_nothing_of_certify():
    modules = ", ".join(f"support.pipelines.{name}" for name in ("generator", "oracle", "ptx"))
    code = f"import sys, {modules}; sys.exit('certify' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT / "tests").returncode == 0


def one_of_each_family(slipped):
    programs = {program.family: program for program in map(generate, range(400)) if bool(program.slips) == slipped}
    assert programs.keys() == FAMILIES.keys()
    return list(programs.values())


def test_a_pipeline_with_no_slip_has_no_fault():
    assert [examine(program).fault for program in one_of_each_family(False)] == [""] * len(FAMILIES)


def test_the_front_end_models_all_of_a_pipeline(tmp_path):
    for program in one_of_each_family(False) + one_of_each_family(True):
        (kernel,) = load(write(program, tmp_path))
        assert not [s.what for s in ir.walk(kernel.body) if isinstance(s, ir.Unmodelled)]


@pytest.mark.nvcc
def test_ptxas_accepts_a_pipeline(tmp_path):
    for program in one_of_each_family(True):
        command = ["ptxas", "-arch=sm_90a", "-O0", write(program, tmp_path), "-o", tmp_path / "pipeline.cubin"]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr


def said(verdict, steps=1):
    finding = SimpleNamespace(message="so it is", witness=Witness({"steps": steps}))
    return SimpleNamespace(
        verdict=verdict, properties=[SimpleNamespace(name="race", verdict=verdict, findings=[finding])]
    )


@pytest.mark.parametrize(
    ("last", "result", "outcome"),
    [
        (3, said("proved"), "false proof"),
        (3, said("refuted"), "refuted"),
        (3, said("unknown"), "unknown"),
        (9, said("refuted", 10), "refuted"),
        (9, said("refuted", 9), "false refutation"),
    ],
)
def test_a_verdict_is_judged_at_the_size_of_its_witness_too(last, result, outcome):
    program = ring(consumer=[p.If(f"s < {last}", [WAIT]), READ, RELEASE, WRITE])
    assert compare(program, examine(program), result)[0] == outcome


def test_verdicts_agree_with_the_oracle():
    trials = {seed: judge(seed, timeout=20) for seed in seeds(12)}
    assert not {seed: (trial.outcome, trial.message) for seed, trial in trials.items() if trial.outcome in WRONG}
    counts = Counter(trial.outcome for trial in trials.values())
    assert min(counts["proved"], counts["refuted"]) >= len(trials) / 4, counts


def test_the_long_run_goes_on_from_its_log(tmp_path):
    script, log = ROOT / "benchmarks" / "check_pipelines.py", tmp_path / "lines.jsonl"
    log.write_text('{"seed": 0, "family": "lock", "slips": [], "outcome": "crash", "message": "lost"}\n')
    done = subprocess.run([sys.executable, script, "2", "--log", log], capture_output=True, text=True)
    assert [json.loads(line)["seed"] for line in log.read_text().splitlines()] == [0, 1]
    assert done.returncode == 1 and "crash, seed 0 (lock; oracle: no fault): lost\n" in done.stdout
    assert "| all " in done.stdout
