"""What lifted machine code means: random integer code against an interpreter of its own, and the rules of a warp."""

import os
import random

import numpy as np
import pytest
from support.cubin import COPY, START, check, cubin, instructions, is_understood, outcome, read

from certify.diagnostics.errors import InputError
from certify.machine.run import run
from certify.prove.driver import prove
from certify.spec import ir
from certify.spec.sass.model import Immediate

PROGRAMS = 5000 if os.environ.get("CERTIFY_LONG") else 80
WORDS = range(8, 20)
COMPARISONS = ["LT", "LE", "GT", "GE", "EQ", "NE"]
EDGES = [0, 1, 2, 4, 31, 32, 33, 0x7FFFFFFF, 0x80000000, 0xFFFFFFFC, 0xFFFFFFFF]
CELLS = 'grid = [1]\nblock = [16]\n[params]\nx = "in u32[12, 16]"\ny = "out u32[12, 16]"'

# d, a and b are pairs, D, A and B their high words, k a constant, n a count and t a spare word.
IDIOMS = [
    "IADD3 {t} {a} {b} RZ p=P0; IADD3.X {D} {A} {B} RZ P0; MOV {d} {t}",
    "IADD3 {d} {a} -{b} RZ p=P0; IADD3.X {D} {A} ~{B} RZ P0",
    "IADD3 {d} {a} {k} RZ p=P0; IADD3.X {D} {A} {k} RZ P0",
    "IADD3 {d} RZ -{b} RZ p=P0; IMAD.X {D} RZ 1 ~{B} P0",
    "IADD3 {d} {a} {b} {t} p=P0 q=P1; IADD3.X {D} {A} {B} RZ P0 y=P1",
    "LEA {t} {a} {b} {s} p=P0; LEA.HI.X {D} {a} {B} {A} {s} P0; MOV {d} {t}",
    "LEA {t} {a} {b} {s} p=P0; LEA.HI.X.SX32 {D} {a} {B} {s} P0; MOV {d} {t}",
    "LEA {t} {a} {b} {s} p=P0; LEA.HI.X {D} {a} {B} RZ {s} P0; MOV {d} {t}",
    "IMAD.WIDE {d} {a} {x} {b}",
    "IMAD.WIDE.U32 {d} {a} {b} RZ; IMAD {D} {A} {b} {D}; IMAD {D} {a} {B} {D}",
    "IMAD.WIDE.U32 {d} {a} {k} {b}; IMAD {D} {A} {k} {D}",
    "IMAD {d} {a} {x} RZ; IMAD.HI {D} {a} {x} RZ",
    "IMAD.HI.U32 {d} {a} {x} {b}",
    "MOV {d} {a}; SHF.R.S32.HI {D} RZ 31 {a}",
    "SHF.L.U64.HI {D} {a} {n} {A}; SHF.L.U32 {d} {a} {n} RZ",
    "SHF.L.U32 {d} {a} {s} RZ; SHF.R.U32.HI {D} RZ {n} {a}",
    "SHF.R.U64 {d} {a} {n} {A}; SHF.R.U32.HI {D} RZ {n} {A}",
    "SHF.R.S64 {d} {a} {n} {A}; SHF.R.S32.HI {D} RZ {n} {A}",
    "SHF.L.W.U32.HI {d} {a} {n} {b}; SHF.R.U32 {D} {a} {n} {b}",
    "LOP3 {d} {a} {b} RZ {table}; LOP3 {D} {A} {B} RZ {table}",
    "LOP3 {d} {a} {x} {t} {table}",
    "ISETP.{cmp}.U32.AND P1 {a} {b}; ISETP.{cmp}.AND.EX P1 {A} {B} P1; SEL {d} {a} {b} P1; SEL {D} {A} {B} P1",
    "ISETP.{cmp}.AND P2 {a} {x}; ISETP.GE.U32.OR.EX P2 {A} {B} P2 x=P1",
]


def random_code(rng):
    def word():
        return f"R{rng.choice(WORDS)}"

    lines = []
    for _ in range(rng.randint(1, 6)):
        names = {"t": word(), "k": rng.choice(EDGES), "s": rng.choice([0, 1, 2, 31]), "cmp": rng.choice(COMPARISONS)}
        names |= {"x": rng.choice([word(), rng.choice(EDGES)]), "n": rng.choice([word(), 0, 1, 30, 31, 32, 40, 64])}
        names["table"] = rng.choice([0xC0, 0xFC, 0x3C, rng.randrange(256)])
        for name in "dab":
            low = rng.choice(WORDS[::2])
            names |= {name: f"R{low}", name.upper(): f"R{low + 1}" if rng.random() < 0.85 else word()}
        guard = rng.choice(["", "", "", "@P2 ", "@!P2 "])
        lines += [guard + line.strip() for line in rng.choice(IDIOMS).format(**names).split(";")]
    return lines


def signed(value, bits=32):
    return value - (value >> bits - 1 << bits)


def interpret(ins, state):
    def raw(role):
        operand = ins.operands[role]
        if isinstance(operand, Immediate):
            return operand.value
        return sum(state[cell] << 32 * k for k, cell in enumerate(operand.cells))

    def test(operand):
        return (state[operand.cells[0]] if operand.cells else 1) ^ operand.negated

    def addend(role):
        return raw(role) ^ 0xFFFFFFFF if getattr(ins.operands[role], "negated", False) else raw(role)

    def number(role):
        return raw(role) if "U32" in has else signed(raw(role))

    if not test(ins.guard):
        return
    has, roles, out = ins.modifiers, ins.operands, {}
    minus = sum(getattr(roles.get(role), "negated", False) for role in "abc")
    carries = sum(test(roles[role]) for role in "xy" if role in roles) if "X" in has else minus
    match ins.name:
        case "MOV" | "SEL":
            out["d"] = raw("a" if ins.name == "SEL" and test(roles["x"]) else "b")
        case "IADD3":
            out["d"] = sum(map(addend, "abc")) + carries
            out["p"], out["q"] = out["d"] >> 32 > 0, out["d"] >> 32 > 1
        case "IMAD":
            out["d"] = raw("a") * raw("b") + addend("c") + carries
        case "IMAD.WIDE" | "IMAD.HI":
            out["d"] = number("a") * number("b") + raw("c") >> 32 * (ins.name == "IMAD.HI")
        case "LEA":
            whole = signed(raw("a")) if "SX32" in has else raw("a") | (raw("c") << 32 if "c" in roles else 0)
            out["d"] = (whole << raw("shift") >> 32 * ("HI" in has) & 0xFFFFFFFF) + raw("b") + carries
            out["p"] = out["d"] >> 32
        case "SHF":
            bits, whole = 64 if has & {"U64", "S64"} else 32, raw("a") | raw("c") << 32
            count = raw("b") % bits if "W" in has else min(raw("b"), bits)
            whole = signed(whole, 64) if has & {"S32", "S64"} else whole
            out["d"] = (whole << count if "L" in has else whole >> count) >> 32 * ("HI" in has)
        case "LOP3":
            rows = (sum((raw(role) >> k & 1) << 2 - n for n, role in enumerate("abc")) for k in range(32))
            out["d"] = sum((raw("table") >> row & 1) << k for k, row in enumerate(rows))
        case "ISETP":
            a, b = number("a"), number("b")
            holds = any([a < b and has & {"LT", "LE", "NE"}, a > b and has & {"GT", "GE", "NE"}])
            holds = (test(roles["y"]) if "EX" in has else bool(has & {"LE", "GE", "EQ"})) if a == b else holds
            out["p"] = holds | test(roles["x"]) if "OR" in has else holds & test(roles["x"])
    for role, value in out.items():
        state.update((cell, int(value) >> 32 * k & 0xFFFFFFFF) for k, cell in enumerate(roles[role].cells))


def test_random_code_on_pairs_computes_what_its_instructions_do():
    rng, compared = random.Random(0), 0
    loads = "".join(f"LDG R{r} R2 offset={64 * k}; " for k, r in enumerate(WORDS))
    stores = ""
    for low in WORDS[::2]:  # Adding 0 to a pair makes the lifter recover it.
        stores += f"IMAD.WIDE.U32 R6 RZ RZ R{low}; IMAD.WIDE.U32 R6 R20 R20 R6; "
        stores += f"STG R4 R6 offset={64 * (low - 8)}; STG R4 R7 offset={64 * (low - 7)}; "
    first = [f"ISETP.LT.AND P{k} R{8 + k} R{12 + k}" for k in range(3)]
    for _ in range(PROGRAMS):
        before, body = [*first, *random_code(rng)], random_code(rng)
        loop = f"MOV R1 RZ; top: {';'.join(body)}; IADD3 R1 R1 1 RZ; ISETP.LT.AND P3 R1 3; @P3 BRA top; "
        kernel = read(cubin(f"{START}{loads} S2R R20 SR_CTAID.X; {';'.join(before)}; {loop}{stores}EXIT"), CELLS)
        x = np.array([[rng.choice([rng.getrandbits(32), *EDGES]) for _ in range(16)] for _ in WORDS], np.uint32)
        y = np.zeros_like(x)
        assert run(kernel, {}, {}, {"x": x, "y": y}).faults == ()
        if any(isinstance(s, ir.Unmodelled) for s in ir.walk(kernel.body)):
            continue
        steps = instructions(";".join(before + body * 3))
        for thread in range(16):
            state = {("R", r): int(x[k, thread]) for k, r in enumerate(WORDS)}
            for step in steps:
                interpret(step, state)
            assert y[:, thread].tolist() == [state["R", r] for r in WORDS], (before, body)
        compared += 1
    assert compared > 0.7 * PROGRAMS


WIDE = """
grid = [1]
block = [1]
requires = ["1 <= n <= 1099511627776", "64 <= k < n"]
[params]
x = "in u32[n]"
y = "out u32[n]"
n = "i64"
k = "i64"
"""
ARGUMENTS = "ULDC.64 UR4 desc; MOV R4 arg8; MOV R5 arg12; MOV R8 arg16; MOV R9 arg20; MOV R10 arg24; MOV R11 arg28;"


@pytest.mark.parametrize(
    ("address", "right", "wrong"),
    [
        ("LEA R2 R10 arg0 2 p=P0; LEA.HI.X R3 R10 arg4 {} 2 P0", "R11", "R9"),
        ("MOV R1 4; IMAD.WIDE.U32 R2 R10 R1 arg0; IMAD R3 R11 {} R3", "R1", "8"),
        (
            "SHF.L.U32 R2 R10 2 RZ; SHF.L.U64.HI R3 R10 2 R11; IADD3 R2 R2 arg0 RZ p=P0; IADD3.X R3 R3 arg4 RZ {}",
            "P0",
            "!PT",
        ),
    ],
)
def test_a_pair_is_one_value_and_a_lost_carry_is_out_of_bounds(address, right, wrong):
    for choice, verdict in ((right, "proved"), (wrong, "refuted")):
        result = check(f"{ARGUMENTS} {address.format(choice)}; LDG R6 R2; EXIT", WIDE, params=(8,) * 4)
        assert outcome(result, "bounds").verdict == verdict


def test_pairs_go_round_a_loop_as_one_value():
    loop = """
        MOV R12 RZ; MOV R13 RZ
        top: STG R4 RZ; IADD3 R4 R4 4 RZ p=P0; IADD3 R12 R12 1 RZ p=P1; IADD3.X R5 R5 RZ RZ P0; IMAD.X R13 RZ 1 R13 P1
        ISETP.{0}.U32.AND P0 R12 R8; ISETP.{0}.AND.EX P0 R13 R9 P0; @P0 BRA top; EXIT
    """
    kernel = read(cubin(ARGUMENTS + loop.format("LT"), (8,) * 4), WIDE)
    (carried,) = (s for s in ir.walk(kernel.body) if isinstance(s, ir.Loop))
    assert {reg.bits for s in carried.body for reg in ir.writes(s)} == {1, 64}
    assert check(ARGUMENTS + loop.format("LT"), WIDE, params=(8,) * 4).verdict == "proved"
    assert outcome(check(ARGUMENTS + loop.format("LE"), WIDE, params=(8,) * 4), "bounds").verdict == "refuted"


@pytest.mark.parametrize(
    ("word", "reason"),
    [(0x361, "the opcode 0x361 at 0x0070"), (0x7918 | 1 << 40, "a variant of NOP (opcode 0x918) at 0x0070")],
)
def test_an_unknown_instruction_leaves_everything_but_the_launch_unknown(word, reason):
    code = bytearray(cubin(START + "NOP; LDG R6 R2; STG R4 R6; EXIT"))
    at = code.index(b"\x18\x79\0\0")
    code[at : at + 8] = word.to_bytes(8, "little")
    launch, *others = prove(read(bytes(code))).properties
    assert launch.verdict == "proved"
    assert {(p.verdict, p.findings[0].message) for p in others} == {("unknown", f"{reason} is not modelled")}


@pytest.mark.parametrize(
    ("ending", "reason"),
    [
        ("STG R4 R6", "running past the last instruction"),
        ("STG R4 R6; BRA 0x1000", "whose target lies outside the kernel"),
        ("ULDC.64 UR4 arg0; STG R4 R6; EXIT", "a descriptor other than"),
        ("STG R4 R6; BAR.SYNC barrier=1; EXIT", "a barrier other than 0"),
        ("STG R4 R6; BSYNC B0; EXIT", "whose barrier may not be set"),
        ("STG R4 R6; CALL 0; EXIT", "CALL at 0x0090"),
    ],
)
def test_what_is_not_understood_is_named(ending, reason):
    result = check(f"{START} LDG R6 R2; {ending}")
    assert result.verdict == "unknown"
    assert reason in outcome(result, "bounds").findings[0].message


def test_code_that_is_never_reached_does_not_matter():
    assert check(START + "LDG R6 R2; STG R4 R6; EXIT; CALL 0; again: BRA again").verdict == "proved"


@pytest.mark.parametrize(
    ("condition", "before", "after", "verdict"),
    [
        ("R0", "NOP", "NOP", "unknown"),
        ("R0", "BSSY B0 on", "BSYNC B0", "proved"),
        ("R0", "NOP", "WARPSYNC 0xffffffff", "proved"),
        ("R7", "NOP", "NOP", "proved"),
    ],
)
@pytest.mark.parametrize("meeting", ["SHFL.BFLY R6 R6 0 31", "BAR.SYNC.DEFER_BLOCKING"])
def test_lanes_must_be_together_again_before_they_meet(condition, before, after, verdict, meeting):
    branch = f"S2R R7 SR_CTAID.X; ISETP.LT.AND P0 {condition} 1; {before}; @P0 BRA on; MOV R9 RZ; on: {after}"
    assert check(f"{START} LDG R6 R2; {branch}; {meeting}; STG R4 R6; EXIT").verdict == verdict


@pytest.mark.parametrize(("register", "verdict"), [("UR6", "unknown"), ("UR7", "proved")])
def test_one_side_of_a_branch_must_not_change_a_uniform_register_of_the_other(register, verdict):
    sides = f"@P0 BRA on; UMOV {register} 9; STG R4 R6; EXIT; on: IADD3 R6 R6 UR6 RZ; STG R4 R6; EXIT"
    assert check(f"{START} LDG R6 R2; UMOV UR6 0; ISETP.LT.AND P0 R0 7; {sides}").verdict == verdict


@pytest.mark.parametrize(("index", "verdict"), [("CTAID.Y", "proved"), ("TID.Y", "proved"), ("TID.X", "unknown")])
def test_only_what_all_lanes_agree_on_goes_into_a_uniform_register(index, verdict):
    code = f"{START} LDG R6 R2; S2R R7 SR_{index}; R2UR UR6 R7; IADD3 R6 R6 UR6 RZ; STG R4 R6; EXIT"
    assert outcome(check(code), "bounds").verdict == verdict


@pytest.mark.parametrize(("producer", "verdict"), [(b"ptxas", "proved"), (b"certify", "refuted")])
def test_a_nop_of_ptxas_is_the_warp_barrier_that_it_replaced(producer, verdict):
    swap = "S2R R7 SR_TID.X; LOP3 R8 R7 1 RZ 0x3c; STS.X4 R7 R6; NOP; LDS.X4 R6 R8"
    contract = COPY.replace('ensures = ["y[i] = x[i]"]', "")
    result = check(f"{START} LDG R6 R2; {swap}; STG R4 R6; EXIT", contract, shared=128, producer=producer)
    assert outcome(result, "race").verdict == verdict


@pytest.mark.parametrize(
    ("static", "dynamic", "verdict"),
    [(128, 0, "proved"), (124, 0, "refuted"), (4, 112, "proved"), (4, 108, "refuted"), (0, 128, "proved")],
)
def test_dynamic_shared_memory_follows_the_static(static, dynamic, verdict):
    code = START + "LDG R6 R2; S2R R7 SR_TID.X; IMAD R7 R7 4 RZ; STS R7 R6 offset=1024; STG R4 R6; EXIT"
    result = check(code, f"shared = {dynamic}\n{COPY}", arch="sm_90", shared=static)
    assert outcome(result, "bounds").verdict == verdict


@pytest.mark.parametrize(("least", "verdict"), [(50, "proved"), (9, "refuted")])
def test_an_exit_with_a_second_predicate_needs_both(least, verdict):
    tests = f"ISETP.LT.AND P0 R0 10; ISETP.GE.AND P1 R0 {least}"
    assert check(f"{START}; {tests}; @P0 EXIT x=P1; LDG R6 R2; STG R4 R6; EXIT").verdict == verdict


@pytest.mark.parametrize(
    ("code", "arch", "scopes"),
    [
        ("MEMBAR.CTA", "sm_86", ["block"]),
        ("MEMBAR.GPU; ERRBAR; MOV R8 1; CCTL", "sm_86", ["device"]),
        ("MEMBAR.SYS; ERRBAR; CGAERRBAR; CCTL", "sm_90", ["device"]),
        ("MEMBAR.GPU; ERRBAR; CCTL", "sm_90", []),
        ("MEMBAR.GPU; ERRBAR", "sm_86", []),
        ("CCTL", "sm_86", []),
        ("MEMBAR.GPU; ERRBAR; STG R4 R0; CCTL", "sm_86", []),
        ("ISETP.EQ.AND P0 R0 RZ; @P0 MEMBAR.GPU; ERRBAR; CCTL", "sm_86", []),
    ],
)
def test_only_a_whole_fence_gives_order(code, arch, scopes):
    kernel = read(cubin(f"{START}; {code}; EXIT", arch=arch))
    assert [s.scope for s in ir.walk(kernel.body) if isinstance(s, ir.Fence)] == scopes
    assert is_understood(kernel) == bool(scopes)


def test_a_nop_where_lanes_may_be_apart_neither_proves_an_order_nor_refutes_one():
    swap = "ISETP.GE.AND P0 R7 16; @P0 BRA on; LOP3 R8 R7 1 RZ 0x3c; STS.X4 R7 R6; NOP; LDS.X4 R6 R8"
    code = f"{START} LDG R6 R2; S2R R7 SR_TID.X; {swap}; on: STG R4 R6; EXIT"
    result = check(code, COPY.replace('ensures = ["y[i] = x[i]"]', ""), shared=128, producer=b"ptxas")
    assert [outcome(result, name).verdict for name in ("bounds", "race")] == ["proved", "unknown"]


def test_a_contract_with_a_cluster_is_refused():
    with pytest.raises(InputError, match="not read in a cubin"):
        read(cubin("EXIT"), f"cluster = [2]{COPY}")
