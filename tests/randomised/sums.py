"""Correct kernels for sums, maxima, tiled products and softmax, each put together from parts drawn at random."""

from dataclasses import dataclass

from randomised.idioms import count, kernel

LOG2E = 1.4426950408889634


@dataclass(frozen=True)
class Monoid:
    name: str
    kind: str
    identity: str
    step: str

    def fold(self, into, term):
        return self.step.format(into, term)


SUM = Monoid("sum", "f32", "0.0", "(FADD {0} {0} {1})")
WRAPPING = Monoid("sum", "i32", "0", "(MOV {0} (+ {0} {1}))")
MAXIMUM = Monoid("maximum", "f32", "-inf", "(FMAX {0} {0} {1})")
SELECTING = Monoid("maximum", "f32", "-inf", "(MOV {0} (if (> {1} {0}) {1} {0}))")


def _sizes(rng, block):
    """Few enough to run them all, and around a multiple of the block."""
    if block <= 4:
        return f"(<= 1 n {2 * block + rng.randint(1, 3)})"
    middle = block * rng.choice([1, 1, 2])
    return f"(<= {middle - 1} n {middle + 2})"


def _gather(rng, monoid, block, end, term):
    """Leaves each thread's share in v. `term` gives the code that puts the term of an index in w."""
    add, step = f"{term('i')} {monoid.fold('v', 'w')}", f"(MOV i (+ i {block})) "
    if monoid is SUM and "(FMUL w w e)" in add and rng.random() < 0.7:
        add = term("i").replace("(FMUL w w e)", "(FFMA v w e v)")
    second = f"{term(f'(+ i {block})')} {monoid.fold('f', 'w')}"
    padded = f"(IMAD i j {block} tid.x) (MOV w {monoid.identity}) (If (< i {end}) {term('i')}) {monoid.fold('v', 'w')}"
    return f"(MOV v {monoid.identity}) " + rng.choice([
        *[count(rng, "i", "tid.x", end, block, add)] * 4,
        f"(IDIV c (+ {end} {block - 1}) {block})" + count(rng, "j", 0, "c", 1, padded),
        f"""(MOV f {monoid.identity}) (MOV i tid.x) (While (< (+ i {block}) {end}) {add} {second} {step * 2})
        (If (< i {end}) {add}) {monoid.fold("v", "f")}""",
        f"(For (j (* tid.x 2) {end} {2 * block}) (MOV i j) {add} (MOV i (+ j 1)) (If (< i {end}) {add}))",
    ])  # fmt: skip


def _combine(rng, monoid, block, everywhere=False):
    """Leaves the total of all the v in that of thread 0, or in every thread's."""
    fold = monoid.fold("v", "w")

    def halving(width, body):
        steps = [width >> k for k in range(1, width.bit_length())]
        return rng.choice([
            f"(MOV d {width // 2}) (While (> d 0) {body.format('d')} (MOV d (>> d 1)))",
            " ".join(map(body.format, steps)),
        ])  # fmt: skip

    def lanes(width, mode):
        option = rng.choice(["", f"(width {width})"])
        return halving(width, f"(Shuffle.{mode} w v {{0}} {option}) {fold}")

    publish, merge = "(Store (at s tid.x) v)", f"(Load w (at s (+ tid.x {{0}}))) {fold} (Store (at s tid.x) v)"
    half = min(block // 2, 32)
    partial = [
        f"{publish} (Barrier)" + halving(block, f"(If (< tid.x {{0}}) {merge}) (Barrier)"),
        f"{publish} (For (d 1 {block} d) (Barrier) (If (== (& tid.x (- (* d 2) 1)) 0) {merge.format('d')}))",
        f"{publish} (Barrier) (If (== tid.x 0) {count(rng, 'j', 1, block, 1, f'(Load w (at s j)) {fold}')})",
        *[lanes(block, "DOWN")] * 2 * (block <= 32),
    ]  # fmt: skip
    total = [
        f"""{lanes(half, rng.choice(["DOWN", "BFLY"]))}
        (If (== (& tid.x {half - 1}) 0) (Store (at s (>> tid.x {half.bit_length() - 1})) v)) (Barrier)
        (Load v (at s 0)) (Load w (at s 1)) {fold}""",
        *[lanes(block, "BFLY")] * 2 * (block <= 32),
    ]
    if monoid.name == "sum":
        total.append(f"""(If (== tid.x 0) (Store (at s 0) {monoid.identity})) (Barrier) (Atomic.ADD _ (at s 0) v)
            (Barrier) (Load v (at s 0))""")
    if not everywhere:
        return rng.choice(partial + total)
    spread = ["(Barrier) (If (== tid.x 0) (Store (at s 0) v)) (Barrier) (Load v (at s 0))"]
    spread += ["(Shuffle.IDX v v 0)"] * (block <= 32)
    return rng.choice([*total, f"{rng.choice(partial)} {rng.choice(spread)}"])


def _block(rng):
    return rng.choice([2, 4, 4, 4, 4, 8, 8, 32, 64] if rng.random() < 0.5 else [2, 4])


def rows(rng):
    """A block for each row, column or prefix."""
    monoid, block = rng.choice([SUM, SUM, SUM, WRAPPING, MAXIMUM, MAXIMUM, SELECTING]), _block(rng)
    kind, height = monoid.kind, 2 if block < 32 else 1
    shape, place, cell = rng.choice([
        *[(f"({kind} {height} n)", "(+ (* ctaid.x n) {})", "(x r k)")] * 2,
        (f"({kind} n {height})", f"(+ (* {{}} {height}) ctaid.x)", "(x k r)"),
        (f"({kind} {height} n) (strides (+ n 3) 1)", "(+ (* ctaid.x (+ n 3)) {})", "(x r k)"),
    ])  # fmt: skip
    times = "(FMUL w w e)" if kind == "f32" else "(MOV w (* w e))"
    code, formula = rng.choice([
        *[("", cell)] * 3, *[(f"(Load e (at z {{0}})) {times}", f"(* {cell} (z k))")] * 2,
        (f"(MOV e w) {times}", f"(* {cell} {cell})"), (f"(MOV e ({kind} {{0}})) {times}", f"(* {cell} ({kind} k))"),
        *[("(FABS w w)", f"(abs {cell})")] * (kind == "f32"),
    ])  # fmt: skip
    end, extent = rng.choice([("n", "n")] * 4 + [("(- n ctaid.x)", "(- n r)")] * (monoid.name == "sum"))
    share = _gather(rng, monoid, block, end, lambda k: f"(Load w (at x {place.format(k)})) {code.format(k)}")
    total, output, first = f"({monoid.name} k {extent} {formula})", f"(out y ({kind} {height}))", "(If (== tid.x 0) {})"
    store, add = "(Store (at y ctaid.x) v)", "(Atomic.ADD _ (at y ctaid.x) v)"
    endings = [(output, f"(y r) {total}", _combine(rng, monoid, block) + first.format(store))] * 3
    endings.append((
        f"(out y ({kind} {height} {block}))", f"(y r t) {total}",
        f"{_combine(rng, monoid, block, True)} (Store (at y (+ (* ctaid.x {block}) tid.x)) v)",
    ))  # fmt: skip
    if monoid is SUM:
        mean = f"{_combine(rng, monoid, block)} (FDIV v v (f32 n)) {first.format(store)}"
        endings.append((output, f"(y r) (/ {total} (f32 n))", mean))
    if monoid.name == "sum":
        ending = rng.choice([add, _combine(rng, monoid, block) + first.format(add)])
        endings.append((f"(inout y ({kind} {height})) ", f"(y r) (+ (y r) {total})", ending))
    output, ensures, ending = rng.choice(endings)
    return kernel(
        f"""(scalar i32 n) (in x {shape}) (in z ({kind} n)) {output} (shared s ({kind} {block}))
        (requires {_sizes(rng, block)}) (grid {height}) (block {block}) (ensures {ensures})""",
        f"{share} {ending}",
        kind,
    )


def whole(rng):
    """All the blocks add to one cell, perhaps with wide loads where the size allows."""
    monoid, block, grid = rng.choice([SUM, SUM, WRAPPING]), rng.choice([2, 4]), rng.choice([1, 2, 3, "(cdiv n 4)"])
    start, step, fold = f"(+ (* ctaid.x {block}) tid.x)", f"(* nctaid.x {block})", monoid.fold("v", "w")
    narrow = count(rng, "i", start, "n", step, f"(Load w (at x i)) {fold}")
    pairs = f"(For (i (* {start} 2) {{}} (* {step} 2)) (Load (vec w e) (at x i)) {fold} {monoid.fold('v', 'e')})"
    share = rng.choice([
        narrow, narrow, f"(If (== (& n 1) 0) {pairs.format('n')} (Else {narrow}))",
        f"{pairs.format('(& n -2)')} (If (and (== {start} 0) (== (& n 1) 1)) (Load w (at x (- n 1))) {fold})",
    ])  # fmt: skip
    add = "(Atomic.ADD _ (at y 0) v)"
    program = rng.choice([
        f"{share} {add}", f"{share} {_combine(rng, monoid, block)} (If (== tid.x 0) {add})",
        count(rng, "i", start, "n", step, f"(Load v (at x i)) {add}"),
    ])  # fmt: skip
    return kernel(
        f"""(scalar i32 n) (in x ({monoid.kind} n)) (inout y ({monoid.kind} 1) zeroed)
        (shared s ({monoid.kind} {block})) (requires (<= 1 n 13)) (grid {grid}) (block {block})
        (ensures (y 0) (sum k n (x k)))""",
        f"(MOV v {monoid.identity}) {program}",
        monoid.kind,
    )


def tiles(rng):
    """A product of matrices, by chains of multiply-adds over tiles in shared memory."""
    depth, ragged = rng.choice([2, 4, 8, 8, 8]), rng.random() < 0.6
    inner = "n" if ragged else f"(* n {depth})"
    slot = rng.choice(
        [f"(+ (* tid.y {depth}) {{}})", f"(+ (* tid.y {depth + 1}) {{}})", f"(+ (* tid.y {depth}) (^ {{}} tid.y))"]
    )
    stage = rng.choice(["{}", "{}", f"(+ {{}} (* (& j 1) {2 * depth + 2}))"])
    left, right = stage.format(slot), stage.format("(+ (* {} 2) tid.x)")

    def fetch(k, load, store):
        load = f"(MOV w 0.0) (If (< i n) {load})" if ragged else load
        return f"(IMAD i j {depth} {k}) {load} {store}"

    fill = " ".join(
        fetch(
            f"(+ tid.x {k})",
            f"(Load w (at x (+ (* a {inner}) i)))",
            f"(Store (at s {left.format(f'(+ tid.x {k})')}) w)",
        )
        + fetch(
            f"(+ tid.y {k})", "(Load w (at z (+ (* i 2) tid.x)))", f"(Store (at q {right.format(f'(+ tid.y {k})')}) w)"
        )
        for k in range(0, depth, 2)
    )

    def link(k):
        return f"(Load w (at s {left.format(k)})) (Load e (at q {right.format(k)})) (FFMA v w e v)"

    order = [k ^ twist for twist in [rng.choice([0, 0, 1])] for k in range(depth)]
    chain = rng.choice([" ".join(map(link, order))] * 3 + [count(rng, "b", 0, depth, 1, link("b"))])
    body = f"{fill} (Barrier) {chain} {'(Barrier)' * (stage == '{}')}"
    trips, sizes = (f"(IDIV c (+ n {depth - 1}) {depth})", (depth - 1, depth + 2)) if ragged else ("(MOV c n)", (1, 3))
    grid = rng.choice([1, 1, 2])
    return kernel(
        f"""(scalar i32 n) (in x (f32 {2 * grid} {inner})) (in z (f32 {inner} 2)) (out y (f32 {2 * grid} 2))
        (shared s (f32 {4 * depth + 4})) (shared q (f32 {4 * depth + 4})) (requires (<= {sizes[0]} n {sizes[1]}))
        (grid 1 {grid}) (block 2 2) (ensures (y r t) (sum k {inner} (* (x r k) (z k t))))""",
        f"""(IMAD a ctaid.y 2 tid.y) (MOV v 0.0) {trips} (For (j 0 c 1) {body}) (Store (at y (+ (* a 2) tid.x)) v)""",
        "f32",
    )


def normalised(rng):
    """Each cell is scaled or shifted by reductions of them all."""
    block = rng.choice([2, 4])

    def reduced(monoid, code=""):
        share = _gather(rng, monoid, block, "n", lambda k: f"(Load w (at x {k})) {code}")
        return f"{share} {_combine(rng, monoid, block, True)} (Barrier)"

    power = f"(FSUB w w g) (EX2 w (* w {LOG2E}))"
    softmax, scaled = "(/ (exp (x i)) (sum k n (exp (x k))))", f"{power} (FDIV w w v)"
    online = f"""(Load w (at x j)) (FMAX h g w) (EX2 f (* (- g h) {LOG2E})) (MOV g h) {power} (FFMA v v f w)"""
    start, each, formula = rng.choice([
        (f"{reduced(MAXIMUM)} (MOV g v) {reduced(SUM, power)}", scaled, softmax),
        (f"(MOV g -inf) (MOV v 0.0) {count(rng, 'j', 0, 'n', 1, online)}", scaled, softmax),
        (f"{reduced(SUM)} (FDIV v v (f32 n))", "(FSUB w w v)", "(- (x i) (/ (sum k n (x k)) (f32 n)))"),
        (reduced(MAXIMUM), "(FSUB w w v)", "(- (x i) (maximum k n (x k)))"),
        (f"{reduced(SUM, '(FMUL w w w)')} (RSQRT v (+ v 0.5))", "(FMUL w w v)",
         "(* (x i) (rsqrt (+ (sum k n (* (x k) (x k))) 0.5)))"),
    ])  # fmt: skip
    return kernel(
        f"""(scalar i32 n) (in x (f32 n)) (out y (f32 n)) (shared s (f32 {block})) (requires {_sizes(rng, block)})
        (grid 1) (block {block}) (ensures (y i) {formula})""",
        start + count(rng, "i", "tid.x", "n", block, f"(Load w (at x i)) {each} (Store (at y i) w)"),
        "f32",
    )


SUMS = (*[rows] * 6, whole, whole, tiles, normalised)
