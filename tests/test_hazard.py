"""The rules of `hazard`, each on machine code that keeps it and a twin that breaks it."""

import pytest
from cubin_support import COPY, START, check, outcome

LOADED = "LDG R6 R2; "
STORE = "STG R4 R6; EXIT"
ODD = "LOP3 R9 R0 1 RZ 0xc0; ISETP.NE.AND P0 R9 RZ; "

# The code after START with a gap, what fills it safely, what does not, and what the finding says then.
RULES = {
    "a load is waited for": ("LDG R6 R2 |W0 S2; STG R4 R6 |{}; EXIT", "B0", "B1", "reads R6 while the LDG"),
    "a load needs a scoreboard": ("LDG R6 R2 |S15 {}; " + STORE, "W3", "R3", "reads R6 while the LDG"),
    "a wait cannot come at once": ("LDG R6 R2 |W0 {}; " + STORE, "S2", "S1", "reads R6 while the LDG"),
    "global loads finish in any order": (
        "LDG R6 R2 |W0; LDG R7 R2 |W1 S2; STG R4 R6 |{}; EXIT", "B0", "B1", "reads R6 while the LDG",
    ),
    "shared loads finish in order": (
        LOADED + "IMAD R1 R0 4 RZ; STS R1 R6; LDS R6 R1 |S1 {}; LDS R7 R1 |W1 S2; MOV R8 R6 |B0 S9; " + STORE,
        "W0", "", "reads R6 while the LDS",
    ),
    "a result in flight is not overwritten": (
        "LDG R7 R2 |W0 S2; MOV R7 RZ |{}; " + LOADED + STORE, "B0", "S5", "overwrites R7 while the LDG that sets",
    ),
    "a store's data is not overwritten": (
        LOADED + "STG R4 R6 |B5 R1 S2; MOV R6 RZ |{}; EXIT", "B1", "B0", "overwrites R6 while the STG that reads",
    ),
    "a load's address is not overwritten": (
        "LDG R6 R2 |W0 R1 S2; MOV R3 RZ |{}; " + STORE, "B1", "B2", "overwrites R3 while the LDG that reads",
    ),
    "a result also frees the operands": ("LDG R6 R2 |W0 S2; MOV R2 RZ |{}; " + STORE, "B0", "B1", "overwrites R2"),
    "a barrier frees the operands": (
        LOADED + "STG R4 R6 |B5 S4; {} |S6; MOV R6 RZ |S1; EXIT", "BAR.SYNC", "NOP", "overwrites R6",
    ),
    "four cycles within a unit": (LOADED + "MOV R7 R6 |B5 {}; MOV R6 R7; " + STORE, "S4", "S3", "3 cycles after the MOV"),
    "five cycles to another unit": (LOADED + "MOV R7 R6 |B5 {}; IMAD R6 R7 1 RZ; " + STORE, "S5", "S4", "takes 5"),
    "stalls add up": (LOADED + "MOV R7 R6 |B5 S2; NOP |{}; MOV R6 R7; " + STORE, "S2", "S1", "3 cycles after"),
    "thirteen cycles to a guard": (
        LOADED + "ISETP.GE.AND P0 R0 RZ |{}; @P0 " + STORE, "S13", "S12", "reads P0 12 cycles after the ISETP",
    ),
    "a guard is read even where it fails": ("ISETP.LT.AND P0 R0 RZ |{}; @P0 NOP;" + LOADED + STORE, "S13", "S4", "P0"),
    "the descriptor takes time": ("ULDC.64 UR4 desc |{}; " + LOADED + STORE, "S2", "S1", "reads UR4"),
    "a wait happens whatever its guard": (
        "LDG R6 R2 |W0 S2; @!PT MOV R9 RZ |{}; STG R4 R6 |S1; EXIT", "B0", "S1", "reads R6",
    ),
    "opposite guards do not meet": (
        ODD + "@P0 LDG R7 R2 |W0 S2; @{} MOV R7 RZ |S5; " + LOADED + STORE, "!P0", "P0", "overwrites R7",
    ),
    "a branch must not skip the wait": (
        "ISETP.EQ.AND P0 R0 63; LDG R6 R2 |W0 S2; @P0 BRA on |S5 {}; NOP |B0; on: STG R4 R6 |S1; EXIT",
        "B0", "", "thread 31 of block 1 reads R6",
    ),
    "a load is in flight round a loop": (
        LOADED + "MOV R8 RZ; top: IADD3 R8 R8 1 RZ |S4; ISETP.LT.AND P0 R8 3 |S13; MOV R7 R6 |{}; LDG R6 R2 |W0 S2;"
        "@P0 BRA top |S5; " + STORE,
        "B0", "S4", "R6 while the LDG",
    ),
    "a guard may change round a loop": (
        "MOV R8 RZ; top: ISETP.LT.AND P0 R8 1 |S13; @!P0 MOV R7 RZ |{}; @P0 LDG R7 R2 |W0 S2; IADD3 R8 R8 1 RZ |S13;"
        "@P0 BRA top |S5; " + LOADED + STORE,
        "B0", "S1", "overwrites R7",
    ),
}  # fmt: skip


@pytest.mark.parametrize("arch", ["sm_86", "sm_90"])
@pytest.mark.parametrize("rule", RULES)
def test_a_rule_is_proved_where_it_is_kept_and_refuted_where_not(rule, arch):
    code, safe, unsafe, message = RULES[rule]
    code = code.replace("IMAD R1 R0 4 RZ", f"IMAD R1 R0 4 RZ; IADD3 R1 R1 {1024 * (arch == 'sm_90')} RZ")
    kept = check(START + code.format(safe), arch=arch, shared=256)
    assert kept.verdict == "proved", [p.findings for p in kept.properties]
    hazard = outcome(check(START + code.format(unsafe), arch=arch, shared=256), "hazard")
    assert (hazard.verdict, hazard.method) == ("refuted", "simulator")
    assert message in hazard.findings[0].message
    assert hazard.findings[0].witness.threads


def test_a_later_shared_load_covers_an_earlier_one():
    code = LOADED + "IMAD R1 R0 4 RZ; STS R1 R6; LDS R6 R1 |S1; LDS R7 R1 |W1 S2; STG R4 R6 |B1; EXIT"
    assert check(START + code, shared=256).verdict == "proved"


def test_a_hazard_at_one_size_is_found_at_that_size():
    contract = COPY.replace("[params]", 'requires = ["0 <= n <= 100000"]\n[params]') + 'n = "i32"'
    code = "MOV R7 arg16; ISETP.NE.AND P0 R7 77777; LDG R6 R2 |W0 S2; @P0 BRA on |S5; MOV R8 R6 |S1; on: " + STORE
    (finding,) = outcome(check(START + code, contract, params=(8, 8, 4)), "hazard").findings
    assert finding.witness.sizes == {"n": 77777}
    assert "MOV R8, R6" in finding.span.text
    assert "LDG.E R6" in finding.notes[0].span.text


def test_a_hazard_that_no_thread_meets_is_not_refuted():
    code = "ISETP.LT.AND P0 R0 64; LDG R6 R2 |W0 S2; @P0 BRA on |S5; MOV R8 R6 |S1; on: " + STORE
    assert outcome(check(START + code), "hazard").verdict == "unknown"


@pytest.mark.parametrize(
    "code",
    ["BRA on |S1; on: ", "IADD3 R9 R0 R1 RZ |S4 U1; MOV R0 RZ; ", "IADD3 R0 R0 R1 RZ |S4 U1; ", "BAR.SYNC |S2; "],
)
def test_what_ptxas_never_does_is_unknown_but_not_refuted(code):
    assert outcome(check(START + code + LOADED + STORE), "hazard").verdict == "unknown"


def test_nothing_but_the_launch_is_proved_of_code_with_a_hazard():
    result = check(START + "LDG R6 R2 |W0 S2; STG R4 R6 |S1; EXIT")
    assert [p.name for p in result.properties if p.verdict == "proved"] == ["launch"]
