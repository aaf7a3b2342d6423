"""How PTX spells waits, tensor maps, registers and `grid.sync()`, each beside a faulty twin."""

import pytest
from cases import summary
from support import DATA
from support.ptx import REGISTERS, contract, read

from certify.front.loader import load
from certify.prove.driver import prove

HEADER = ".version 8.3\n.target sm_90a\n.address_size 64\n"
SIZES = 'requires = ["1 <= n <= 100000"]'


def proof(text, keys):
    (kernel,) = read(text, keys)
    return prove(kernel, timeout=600)


def verdicts(result):
    return {own.name: own.verdict for own in result.properties}


def kernel(body, tuning=""):
    start = "ld.param.u32 %r8, [n]; mov.u32 %r7, %tid.x; .shared .align 8 .b64 full; .shared .align 8 .b64 other;"
    return f"{HEADER}.visible .entry k(.param .u32 n) {tuning} {{\n{REGISTERS}\n{start}\n{body}\nret;\n}}\n"


ARRIVED = "mbarrier.init.shared.b64 [full], 1; mbarrier.arrive.shared.b64 %d0, [full]; setp.ge.s32 %p1, %r8, 5000;"
TEST = "mbarrier.try_wait.parity.shared.b64 %p0, [full], 0;"
WAITS = {
    "plain": f"L: {TEST} @!%p0 bra L;",
    "through a number": f"L: {TEST} selp.b32 %r0, 1, 0, %p0; setp.eq.s32 %p2, %r0, 0; @%p2 bra L;",
    "with a token": "L: mbarrier.test_wait.shared.b64 %p0, [full], %d0; @!%p0 bra L;",
    "backing off": f"""mov.u64 %d1, %globaltimer; L: {TEST} @%p0 bra D; mov.u64 %d2, %globaltimer;
        setp.lt.u64 %p2, %d2, %d1; @%p2 bra L; nanosleep.u32 100; bra L; D:""",
}
ENDLESS = {
    "round the test": f"L: @%p1 bra L; {TEST} @!%p0 bra L;",
    "after a pass": f"L: {TEST} @!%p0 bra L; @%p1 bra L;",
    "in an inner loop": f"L: {TEST} I: @%p1 bra I; @!%p0 bra L;",
}


@pytest.mark.parametrize("name", WAITS)
def test_a_loop_that_only_tests_an_mbarrier_is_a_wait(name):
    keys = contract({"n": "i32"}, head=SIZES)
    assert (result := proof(kernel(ARRIVED + WAITS[name]), keys)).verdict == "proved", summary(result)
    assert any("goes on running" in line for line in result.assumptions)
    never = kernel((ARRIVED + WAITS[name]).replace("[full], 1;", "[full], 2;"))
    assert verdicts(proof(never, keys))["barrier"] == "refuted"


@pytest.mark.parametrize("name", ENDLESS)
def test_a_loop_that_can_go_on_for_another_reason_is_none(name):
    assert (
        verdicts(proof(kernel(ARRIVED + ENDLESS[name]), contract({"n": "i32"}, head=SIZES)))["termination"] != "proved"
    )


@pytest.mark.parametrize(("parity", "verdict"), [("shr.u32 %r2, %r0, 1;", "proved"), ("mov.u32 %r2, %r0;", "refuted")])
def test_an_mbarrier_may_be_chosen_from_two_variables(parity, verdict):
    body = f"""mbarrier.init.shared.b64 [full], 1; mbarrier.init.shared.b64 [other], 1; mov.u32 %r0, 0;
    N: and.b32 %r1, %r0, 1; setp.eq.u32 %p1, %r1, 0; mov.u32 %r3, full; mov.u32 %r4, other;
    selp.b32 %r3, %r3, %r4, %p1; mbarrier.arrive.shared.b64 _, [%r3]; {parity} and.b32 %r2, %r2, 1;
    L: mbarrier.try_wait.parity.shared.b64 %p0, [%r3], %r2; @!%p0 bra L;
    add.s32 %r0, %r0, 1; setp.lt.s32 %p2, %r0, %r8; @%p2 bra N;"""
    assert verdicts(proof(kernel(body), contract({"n": "i32"}, head=SIZES)))["barrier"] == verdict


@pytest.mark.parametrize(
    ("tuning", "verdict"),
    [
        (".maxntid 384, 1, 1", "proved"),
        (".maxnreg 168", "proved"),
        (".maxntid 384, 1, 1 .minnctapersm 2", "refuted"),
        (".maxntid 512, 1, 1", "refuted"),
        (".maxnreg 128", "refuted"),
    ],
)
def test_the_directives_say_how_many_registers_the_warpgroups_share(tuning, verdict):
    body = (
        "setp.lt.u32 %p0, %r7, 128; @%p0 setmaxnreg.dec.sync.aligned.u32 40; @!%p0 setmaxnreg.inc.sync.aligned.u32 232;"
    )
    assert verdicts(proof(kernel(body, tuning), contract({"n": "i32"}, 384, SIZES)))["barrier"] == verdict


POINTED, KEYS = ((DATA / f"map_by_pointer.{suffix}").read_text() for suffix in ("ptx", "toml"))


def test_a_map_may_be_passed_by_pointer():
    assert (result := proof(POINTED, KEYS)).verdict == "proved", summary(result)
    assert verdicts(proof(POINTED.replace("{0, %b}", "{4, %b}"), KEYS))["ensures"] == "refuted"
    assert proof(POINTED.replace("bar.sync 0;", "bar.sync 0; st.global.b32 [%map], 0;"), KEYS).verdict != "proved"


FIELDS = {
    "global_address.shared::cta.b1024.b64": "%x",
    "rank.shared::cta.b1024.b32": "1",
    **{f"{name}.shared::cta.b1024.b32": "0" for name in ("interleave_layout", "swizzle_mode", "fill_mode")},
    "elemtype.shared::cta.b1024.b32": "3",
    "global_stride.shared::cta.b1024.b64": "0, 128",
}
AXES = [("box_dim", 32, 1), ("global_dim", 32, "%n"), ("element_stride", 1, 1)]
ACQUIRE = "fence.proxy.tensormap::generic.acquire.gpu [%map], 0x80;"


def building():
    """The same kernel, in which each block first builds a map of its own, as Triton's do."""
    fields = [*FIELDS.items()]
    fields += [(f"{name}.shared::cta.b1024.b32", f"{k}, {own}") for name, *axes in AXES for k, own in enumerate(axes)]
    steps = "".join(f"@%p tensormap.replace.tile.{name} [made], {value};\n" for name, value in fields)
    build = f""".reg .b32 %n; .reg .b64 %x; .shared .align 128 .b8 made[128];
    ld.param.u64 %x, [x]; mov.u32 %n, %nctaid.x; mad.wide.u32 %map, %b, 128, %map;
    mov.u32 %at, made; mad.lo.u32 %at, %t, 4, %at; st.shared.b32 [%at], 0; bar.warp.sync -1;
    {steps}
    tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned [%map], [made], 0x80;
    {ACQUIRE}
    bar.sync 0;"""
    text = POINTED.replace("bar.sync 0;", build).replace("(.param .u64 map", "(.param .u64 x, .param .u64 map")
    return text, KEYS.replace(' tensormap [1, 32]"', '"\nscratch = "inout u8[rows, 128]"')


def test_a_map_may_be_built_in_the_kernel():
    text, keys = building()
    assert (result := proof(text, keys)).verdict == "proved", summary(result)
    assert verdicts(proof(text.replace("0, 128;", "0, 112;"), keys))["ensures"] == "refuted"
    assert proof(text.replace(ACQUIRE, ""), keys).verdict != "proved"
    assert proof(text.replace("mad.wide.u32 %map, %b, 128, %map;", ""), keys).verdict != "proved"


GRID = """#include <cooperative_groups.h>
template <bool LEAVES> __global__ void mirror(int* y, int n) {
    int own = blockIdx.x * 64 + threadIdx.x, other = (gridDim.x - 1 - blockIdx.x) * 64 + threadIdx.x;
    if (LEAVES && blockIdx.x == 1) return;
    #pragma unroll 1
    for (int step = 0; step < n; step++) {
        y[own] = y[other + 32];
        cooperative_groups::this_grid().sync();
        y[own + 32] = y[other];
        cooperative_groups::this_grid().sync();
    }
}
template __global__ void mirror<false>(int*, int);
template __global__ void mirror<true>(int*, int);
"""
GRID_KEYS = """kernel = ["mirror<false>", "mirror<true>"]
grid = "blocks"
block = 32
cooperative = true
sizes = ["blocks"]
requires = ["1 <= blocks <= 100", "1 <= n <= 1000"]
params = { y = "inout i32[blocks, 64]", n = "i32" }
"""
RING = """
__device__ unsigned at(void* p) { return __cvta_generic_to_shared(p); }
__device__ void arrive(long* b) { asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(at(b)) : "memory"); }
__device__ void wait(long* b, int parity) {
    asm volatile("{ .reg .pred p; L: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra L; }"
                 ::"r"(at(b)), "r"(parity) : "memory");
}
template <int TILES, int UNROLL, int FLIP> __global__ void ring(int* y, int n, int tiles) {
    __shared__ int cells[3][32];
    __shared__ long full[3], empty[3];
    int t = threadIdx.x, stage = 0, parity = 0;
    for (int k = 0; k < 3 && t == 0; k++)
        asm volatile("mbarrier.init.shared.b64 [%0], 32; mbarrier.init.shared.b64 [%1], 32;"
                     ::"r"(at(full + k)), "r"(at(empty + k)) : "memory");
    __syncthreads();
    #define STEPS _Pragma("unroll 1") for (int tile = 0; tile < (TILES ? tiles : 1); tile++) \\
                  _Pragma("unroll UNROLL") for (int k = 0; k < n; k++)
    #define NEXT if (++stage == 3) stage = 0, parity ^= FLIP;
    if (t < 32) STEPS { wait(empty + stage, parity ^ 1); cells[stage][t] = k; arrive(full + stage); NEXT }
    else STEPS { wait(full + stage, parity); y[t - 32] = cells[stage][t - 32]; arrive(empty + stage); NEXT }
}
template __global__ void ring<1, 1, 1>(int*, int, int);
template __global__ void ring<0, 4, 1>(int*, int, int);
template __global__ void ring<0, 4, 0>(int*, int, int);
"""
RING_KEYS = """kernel = ["ring<1, 1, 1>", "ring<0, 4, 1>", "ring<0, 4, 0>"]
arch = "sm_90"
grid = 1
block = 64
requires = ["1 <= n <= 1000", "1 <= tiles <= 1000"]
params = { y = "inout i32[32]", n = "i32", tiles = "i32" }
"""


@pytest.mark.nvcc
@pytest.mark.parametrize(
    ("source", "keys", "expected"),
    [(GRID, GRID_KEYS, ["proved", "refuted"]), (RING, RING_KEYS, ["proved", "proved", "refuted"])],
    ids=["grid.sync() in a loop", "a ring in nested or unrolled loops"],
)
def test_what_nvcc_makes_of_it(source, keys, expected, tmp_path):
    (tmp_path / "k.cu").write_text(source)
    (tmp_path / "k.toml").write_text(keys)
    results = [prove(own, timeout=600) for own in load(tmp_path / "k.cu")]
    assert [own.verdict for own in results] == expected, [*map(summary, results)]
