"""Small kernels that ask a card what wgmma and bulk copies do. `python -m support.hopper FILE` records its answers."""

import math
import sys
from dataclasses import dataclass, field
from functools import cache
from itertools import product

import numpy as np

from certify.front.sm86.reader import read_kernels
from certify.front.source import Source
from certify.machine.arithmetic.floats import encode
from certify.runtime.admission import admit, dtype_of, footprint, strided
from certify.runtime.launch import execute
from certify.spec.types import TYPES
from support import DATA


def kernel_of(text):
    return read_kernels(Source("k.sm86", text), None, {})[0][0]


@dataclass
class Probe:
    """A kernel for sm_90a without its name. Its answer is the memory of `y`, with 0xFF in the gaps of a view."""

    text: str
    inputs: dict = field(default_factory=dict)

    @property
    def kernel(self):
        return kernel_of(f"(kernel probe (target sm_90a) {self.text})")

    def run(self, device):
        kernel = self.kernel
        y = kernel.contract.buffers["y"]
        if device == "gpu":
            from certify.runtime.gpu import prepare

            prepared = prepare(kernel, admit(kernel, self.inputs))
            prepared.start()
            return prepared.memory["y"].get().view(f"u{y.type.size}")
        memory = np.full(footprint(y, {}), 0xFF, np.uint8)
        strided(y, memory, {})[...] = execute(kernel, self.inputs, "cpu")["y"]
        return memory.view(f"u{y.type.size}")


def words(values):
    return " ".join(map(str, values))


def cells(values, name):
    type_ = TYPES[name]
    return (encode(values.astype(float), type_) if type_.is_float else values.astype(f"i{type_.size}")).view(
        dtype_of(type_)
    )


def scattered(count, seed):
    """Numbers that look random, and that no release of NumPy changes."""
    mixed = (np.arange(count, dtype=np.uint64) + np.uint64(seed * count + 1)) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ mixed >> np.uint64(31)) * np.uint64(0xD6E8FEB86659FD93)
    return mixed ^ mixed >> np.uint64(32)


def small(count, seed):
    return (scattered(count, seed) % np.uint64(7)).astype(np.int64) - 3


def moved(to, from_, size, threads):
    """Copies so many bytes with plain accesses."""
    return f"""(For (i (* tid.x 16) {size} {16 * threads}) (reg u32 (piece 4))
        (Load.RAW piece (+ {from_} i)) (Store.RAW (+ {to} i) piece))"""


def multiplied(a="", b="", types=("f16", "f16"), total="f32", columns=16, starts=(0, 0), form="{a} {b}", **changes):
    """One wgmma of small whole numbers, so that no sum is rounded. `a` and `b` are the attributes of a `matrix`."""
    size, room, count = TYPES[types[0]].size, 20 * 1024, columns * TYPES[total].size // 8
    sides = {
        side: f"(matrix (+ s{side} {start}) {layout or '(swizzle 128)'})"
        for side, layout, start in zip("ab", (a, b), starts, strict=True)
    }
    text = f"""(grid 1) (block 128) (inout y ({total} 128 {columns // 2}))
      (in a ({types[0]} {room // size})) (in b ({types[1]} {room // size}))
      (shared sa ({types[0]} {room // size}) (align 1024)) (shared sb ({types[1]} {room // size}) (align 1024))
      (program
        (reg {total.replace("f16", "f16x2")} (sums {count}))
        (reg (fragment matrix_a 16 8 {32 // size} {types[0]}) held)
        {moved("sa", "a", room, 128)} {moved("sb", "b", room, 128)}
        (Load.RAW held (+ a (* tid.x 16)))
        (repeat (k {count}) (Load (sums k) (at y (* tid.x {columns // 2})) (* 4 k)))
        (Fence.PROXY) (Barrier) (Fence.WGMMA)
        (WGMMA{changes.pop("suffix", "")} sums {form.format(**sides)})
        (CommitGroup.WGMMA) (WaitGroups.WGMMA 0)
        (repeat (k {count}) (Store (at y (* tid.x {columns // 2})) (sums k) (* 4 k))))"""
    inputs = {
        side: cells(small(room // size, seed), own) for seed, (side, own) in enumerate(zip("ab", types, strict=True))
    }
    inputs["y"] = cells(small(64 * columns, 2), total).reshape(128, -1)
    return Probe(text, inputs | {name: change(inputs[name]) for name, change in changes.items()})


def products():
    for swizzle, turn in product((0, 32, 64, 128), ("", "transposed")):
        band = 8 * (swizzle or 16)
        offsets = {"dense": (2 * band, band), "apart": (band, 2048), "odd": (1152, 384), "near": (208, 80)}
        for name, (leading, stride) in offsets.items():
            layout = f"(swizzle {swizzle}) (leading {leading}) (stride {stride}) {turn}"
            columns = 136 if name == "dense" and turn else 24
            yield f"{turn or 'along'}_{swizzle}_{name}", multiplied(layout, layout, columns=columns)
    for swizzle in (32, 64, 128):
        plain, turned = f"(swizzle {swizzle})", f"(swizzle {swizzle}) (leading 2048) transposed"
        yield f"later_in_a_row_{swizzle}", multiplied(plain, plain, starts=(swizzle - 32, 8 * swizzle + swizzle - 32))
        yield f"later_transposed_{swizzle}", multiplied(turned, turned, starts=(16 * swizzle, swizzle - 32))
        yield f"across_a_row_{swizzle}", multiplied(plain, turned, starts=(swizzle - 16, swizzle - 16))
        yield f"inside_the_pattern_{swizzle}", multiplied(plain, turned, starts=(3 * 128, 5 * 128))
    plain = "(swizzle 0) (leading 144) (stride 272)"
    yield "later_plain", multiplied(plain, f"{plain} transposed", starts=(16, 48))
    kinds = [("f16", "f16", "f16"), ("f16", "f16", "f32"), ("bf16", "bf16", "f32"), ("f32", "f32", "f32")]
    kinds += [*product(*[("e4m3", "e5m2")] * 2, ("f32", "f16")), *product(*[("i8", "u8")] * 2, ("i32",))]
    for *types, total in kinds:
        for name, form in (("shared", "{a} {b}"), ("held", "held {b}")):
            yield "_".join([*types, total, name]), multiplied(types=types, total=total, form=form)
    for name in ("f32", "e4m3", "i8"):
        yield f"{name}_plain", multiplied(plain, plain, (name, name), "i32" if name == "i8" else "f32")
    forms = {"left": "(- {a}) {b}", "right": "{a} (- {b})", "both": "(- {a}) (- {b})", "held": "(- held) {b}"}
    for (name, form), type_ in product(forms.items(), ("bf16", "f32", "e5m2")):
        yield f"negated_{name}_{type_}", multiplied(types=(type_, type_), form=form, columns=8)
    yield "not_kept", multiplied(form="{a} {b} (keep (< ntid.x 0))", y=lambda y: y * np.float32("nan"))
    yield "widest", multiplied(b="(swizzle 32)", columns=256)
    for name, suffix in (("wraps", ""), ("saturates", ".SAT")):
        yield name, multiplied(types=("i8", "i8"), total="i32", suffix=suffix, y=lambda y: y + np.int32(2**31 - 4))
    for name, form in (("shared", "{a} {b}"), ("held", "held {b}")):
        probe = multiplied(types=("f32", "f32"), form=form)
        probe.inputs |= {side: (probe.inputs[side].view("u4") | 0x1FFF).view("f4") for side in "ab"}
        yield f"low_bits_of_tf32_{name}", probe


def numbered(shape, name, first=1):
    return (np.arange(math.prod(shape)) % 32_000 + first).astype(f"u{TYPES[name].size}").view(dtype_of(TYPES[name]))


def mapped(name, shape, box, swizzle, pitch):
    """The declaration of a buffer whose rows lie `pitch` cells apart."""
    strides = [math.prod([*shape[axis + 1 : -1], pitch]) for axis in range(len(shape) - 1)]
    return f"({name} {words(shape)}) (strides {words(strides)} 1) (tensormap {words(box)}) (swizzle {swizzle})"


def boxed(loads, shape, box, corner, swizzle=0, past=0, name="u16", pitch=None):
    """A box to or from shared memory, `past` bytes after a multiple of 1,024. A load shows all of that memory."""
    size, outer = TYPES[name].size, mapped(name, shape, box, swizzle, pitch or shape[-1])
    count = (math.prod(box) * size + past + 128) // size
    sides = (outer, f"({name} {count})")
    copy = (
        f"""(If (== tid.x 0) (CopyBulk (box y {words(corner)}) (+ s {past})) (CommitGroup.BULK) (WaitGroups.BULK 0))"""
    )
    if loads:
        copy = f"""(If (== tid.x 0) (Arrive full (expect {math.prod(box) * size}))
            (CopyBulk (+ s {past}) (box x {words(corner)}) (barrier full)))
          (Await full 0) {moved("y", "s", count * size, 32)}"""
    text = f"""(grid 1) (block 32) (in x {sides[not loads]}) (inout y {sides[loads]})
      (shared s ({name} {count}) (align 1024)) (shared full (mbarrier 1))
      (program (If (== tid.x 0) (Setup full 1)) {moved("s", "y" if loads else "x", count * size, 32)}
        (Fence.PROXY) (Barrier) {copy})"""
    shapes = (shape, [count]) if loads else ([count], shape)
    x, y = numbered(shapes[0], name).reshape(shapes[0]), np.full(shapes[1], 0x7E, dtype_of(TYPES[name]))
    return Probe(text, {"x": x, "y": y})


def boxes():
    for (way, loads), swizzle in product((("load", True), ("store", False)), (0, 32, 64, 128)):
        row = swizzle // 2 or 24
        for outer in ((), (11,), (3, 3), (2, 2, 3), (2, 1, 2, 3)):
            shape, corner = [*(n + 1 for n in outer), row + 8], [*[1] * len(outer), 8]
            yield f"{way}_{len(shape)}d_{swizzle}", boxed(loads, shape, [*outer, row], corner, swizzle)
        for past in (128, 640):
            yield f"{way}_{past}_past_{swizzle}", boxed(loads, [10, row], [10, row], [0, 0], swizzle, past)
        edges = {"far": (3, 8), "outside": (5, 0), "beyond": (0, row)}
        edges |= {"negative": (-2, -8), "before": (-9, -256)} if loads else {}
        for edge, corner in edges.items():
            yield f"{way}_{edge}_{swizzle}", boxed(loads, [5, row], [4, row], corner, swizzle)
        yield f"{way}_larger_{swizzle}", boxed(loads, [2, 2, 8], [3, 3, row], [0, 0, 0], swizzle)
    for (way, loads), name in product((("load", True), ("store", False)), ("u8", "u16", "f32", "f64")):
        grain = 16 // TYPES[name].size
        for length in (1, 2 * grain - 1):
            probe = boxed(loads, [3, length], [4, 3 * grain], [0, 0], name=name, pitch=4 * grain)
            yield f"{way}_ragged_{name}_{length}", probe


def operands(name):
    """Pairs of the values at the edges of a type, and some that look random."""
    type_ = TYPES[name]
    top, fraction = 1 << type_.bits - 1, {"f16": 10, "bf16": 7, "f32": 23, "f64": 52}.get(name, 2)
    infinity, one = top - (1 << fraction), (top >> 1) - (1 << fraction)
    edges = [0, 1, 3, top, top + 1, top - 1, 2 * top - 1, 1 << fraction, top + (1 << fraction) + 1, one, one + 1]
    edges += [one - (fraction + 1 << fraction), infinity, top + infinity, infinity - 1, 2]
    pairs = np.array(list(product(edges, edges)), np.uint64).T
    rest = [scattered(64, seed) for seed in (0, 1)]
    return np.concatenate([pairs, rest], axis=1).astype(f"u{type_.size}").view(dtype_of(type_))


def reduced(op, name, where):
    (x, y), size = operands(name), 320 * TYPES[name].size
    start = f"(shared s ({name} 320) (align 128)) (in x ({name} 320))"
    if where == "peer":
        text = f"""(grid 2) (cluster 2) (block 32) {start} (inout y ({name} 320)) (shared full (mbarrier 1))
          (program (If (== tid.x 0) (Setup full 1) (Arrive full (expect {size})))
            (If (== ctarank 0) {moved("s", "x", size, 32)} (Else {moved("s", "y", size, 32)}))
            (Fence.PROXY) (ClusterBarrier)
            (If (== ctaid.x tid.x 0) (CopyBulk{op} (peer s 1) s {size} (barrier (peer full 1))))
            (If (== ctarank 1) (Await.CLUSTER full 0) {moved("y", "s", size, 32)})
            (ClusterBarrier))"""
        return Probe(text, {"x": x, "y": y})
    target, copy = ("20 16) (tensormap 20 16)", "(box y 0 0) s") if where == "box" else ("20 16)", f"y s {size}")
    text = f"""(grid 1) (block 32) {start} (inout y ({name} {target})
      (program {moved("s", "x", size, 32)} (Fence.PROXY) (Barrier)
        (If (== tid.x 0) (CopyBulk{op} {copy}) (CommitGroup.BULK) (WaitGroups.BULK 0)))"""
    return Probe(text, {"x": x, "y": y.reshape(20, 16)})


def reductions():
    kinds = {"add": "i32 u32 u64 f16 bf16 f32 f64", "inc": "u32", "dec": "u32"}
    kinds |= dict.fromkeys(("min", "max"), "i32 u32 i64 u64 f16 bf16") | dict.fromkeys(("and", "or", "xor"), "u32 u64")
    for op, names in kinds.items():
        for name, where in product(names.split(), ("span", "box", "peer")):
            if (where, name) != ("box", "f64") and (where != "peer" or "32" in name != "f32" or op + name == "addu64"):
                yield f"{op}_{name}_{where}", reduced(f".{op}", name, where)
    yield "copy_to_a_peer", reduced("", "u32", "peer")


def multicast(mask, source):
    """Block 1 of four sends. Each shows its shared memory."""
    text = f"""(grid 4) (cluster 4) (block 32) (inout y (u16 4 256))
      (in x (u16 16 32) {"(tensormap 8 32) (swizzle 64)" * ("box" in source)})
      (shared s (u16 256) (align 1024)) (shared full (mbarrier 1))
      (program (If (== tid.x 0) (Setup full 1) (Arrive full (expect (* 512 (& (>> {mask} ctarank) 1)))))
        {moved("s", "(at y (* ctaid.x 256))", 512, 32)} (Fence.PROXY) (ClusterBarrier)
        (If (== ctarank (+ tid.x 1) 1) (CopyBulk s {source} (barrier full) (multicast {mask})))
        (Await.CLUSTER full 0) {moved("(at y (* ctaid.x 256))", "s", 512, 32)} (ClusterBarrier))"""
    return Probe(text, {"x": numbered([512], "u16").reshape(16, 32), "y": np.zeros((4, 256), "u2")})


def multicasts():
    for mask, (name, source) in product((15, 5, 2), {"span": "(at x 8) 512", "box": "(box x 3 0)"}.items()):
        yield f"multicast_{name}_{mask}", multicast(mask, source)


PLACES = list(product((0, 16, 1040), (16, 128, 1024)))
"""The bytes of a static array, and the alignment of the dynamic one."""


def place(static, align):
    """The address of the dynamic array, in each block of a cluster."""
    text = f"""(grid 2) (cluster 2) (block 1) (out y (u32 2)) (shared d (u32 4) dynamic (align {align}))
      (when {static} (shared s (u8 {static})))
      (program (reg u32 a) (when {static} (Store.VOLATILE s 1)) (Cast a d) (Store (at y ctaid.x) a))"""
    return Probe(text)


@cache
def suite():
    return {**{f"wgmma_{name}": probe for name, probe in products()}, **dict([*boxes(), *reductions(), *multicasts()])}


@cache
def recording():
    """By probe. The file has all the answers in a row, which compresses far better."""
    with np.load(DATA / "h100_hopper.npz") as file:
        parts = np.split(file["bytes"], file["ends"][:-1])
        return {str(name): part for name, part in zip(file["names"], parts, strict=True)}


if __name__ == "__main__":
    probes = suite() | {f"place_{static}_{align}": place(static, align) for static, align in PLACES}
    answers = [probe.run("gpu").view(np.uint8) for probe in probes.values()]
    ends = np.cumsum([len(answer) for answer in answers])
    np.savez_compressed(sys.argv[1], names=list(probes), ends=ends, bytes=np.concatenate(answers))
