"""Correct kernels with views, three dimensions, computed cells, paths for multiples, swizzles and atomics."""

from randomised.idioms import cover, guard, kernel


def _moving(rng):
    """A type, the code that changes v, and the formula of that."""
    return rng.choice([
        ("i32", "", "{}"), ("f32", "", "{}"), ("f32", "(FMUL v v 3.0)", "(* {} 3.0)"),
        ("f32", "(MOV v (f32 (f16 v)))", "(f32 (f16 {}))"),
    ])  # fmt: skip


def views(rng):
    kind, change, formula = _moving(rng)
    choices = [("m", 1), ("(+ m 2)", 1), (1, "n"), (1, "(+ n 1)"), ("(* m 2)", 2)]
    source, target = rng.choice([*choices, (0, 1), (1, 0)]), rng.choice(choices)
    place = "(+ (* a {}) (* b {}))".format
    move = f"(Load v (at x {place(*source)})) {change} (Store (at y {place(*target)}) v)"
    launch, program = rng.choice([
        cover(rng, "(* n m)", f"(IDIV a i m) (IREM b i m) {move}"),
        ("(grid (cdiv m 2) n) (block 2)", f"(MOV a ctaid.y) (IMAD b ctaid.x 2 tid.x) {guard(rng, '(< b m)', move)}"),
    ])  # fmt: skip
    return kernel(
        f"""(scalar i32 n m) (in x ({kind} n m) (strides {source[0]} {source[1]}))
        (out y ({kind} n m) (strides {target[0]} {target[1]})) (requires (<= 1 n 4) (<= 1 m 4)) {launch}
        (ensures (y i j) {formula.format("(x i j)")})""",
        program,
        kind,
    )


def volume(rng):
    kind, change, formula = _moving(rng)
    axes, block = rng.sample("xyz", 3), [rng.randint(1, 2) for _ in range(3)]
    sides = list(zip("abc", "ijr", ["n", "m", 3], axes, block, strict=True))
    by_axis, order = sorted(sides, key=lambda side: side[3]), rng.sample(sides, 3)
    start = " ".join(f"(IMAD {name} ctaid.{axis} ntid.{axis} tid.{axis})" for name, _, _, axis, _ in sides)
    (a, _, _, _, _), (b, _, second, _, _), (c, _, third, _, _) = order
    move = f"""(Load v (at x (+ (* (+ (* a m) b) 3) c))) {change}
        (Store (at y (+ (* (+ (* {a} {second}) {b}) {third}) {c})) v)"""
    return kernel(
        f"""(scalar i32 n m) (in x ({kind} n m 3)) (out y ({kind} {" ".join(str(side[2]) for side in order)}))
        (requires (<= 1 n 3) (<= 1 m 3)) (grid {" ".join(f"(cdiv {side[2]} {side[4]})" for side in by_axis)})
        (block {" ".join(str(side[4]) for side in by_axis)})
        (ensures (y {" ".join(side[1] for side in order)}) {formula.format("(x i j r)")})""",
        start + guard(rng, "(and (< a n) (and (< b m) (< c 3)))", move),
        kind,
    )


def computed(rng):
    kind, change, formula = _moving(rng)
    ids = "(in ids (i32 n) (values 0 3) distinct)"
    buffers, extent, code, cell, where = rng.choice([
        (ids, 3, "(Load a (at ids i))", "(ids t)", ""),
        (ids, 6, "(Load a (at ids i)) (MOV a (+ (* a 2) 1))", "(+ (* (ids t) 2) 1)", ""),
        ("", "(* n 2)", "(MOV a (* i 2))", "(* t 2)", ""),
        ("", "(+ n 2)", "(MOV a (+ i 2))", "(+ t 2)", rng.choice(["", "(where (> t 0))"])),
        ("", "n", "(MOV a (- (- n 1) i))", "(- (- n 1) t)", ""),
        ("", "n n", "(IMAD a i n i)", "t t", ""),
    ])  # fmt: skip
    launch, program = cover(rng, "n", f"{code} (Load v (at x i)) {change} (Store (at y a) v)")
    return kernel(
        f"""(scalar i32 n) {buffers} (in x ({kind} n)) (inout y ({kind} {extent}))
        (requires (<= 1 n {3 if buffers else 9})) {launch} (ensures (y {cell}) {formula.format("(x t)")} {where})""",
        program,
        kind,
    )


def multiples(rng):
    kind, (width, registers) = rng.choice(["i32", "f32"]), rng.choice([(2, "(vec v w)"), (4, "(vec v w e f)")])
    move = "(Load {0} (at x (+ a i))) (Store (at y (+ a i)) {0})".format
    wide, narrow = f"(For (i (* tid.x {width}) n {2 * width}) {move(registers)})", f"(For (i tid.x n 2) {move('v')})"
    more, program = rng.choice([
        ("", f"(If (== (& n {width - 1}) 0) {wide} (Else {narrow}))"),
        ("", f"(IREM b n {width}) (If (!= b 0) {narrow} (Exit)) {wide}"),
        (f"(== (% n {rng.choice([width, width, 2])}) 0)", wide),
    ])  # fmt: skip
    return kernel(
        f"""(scalar i32 n m) (in x ({kind} m n) (align {rng.choice([8, 16, 16, 256])})) (out y ({kind} m n))
        (requires (<= 1 n 12) (<= 1 m 2) {more}) (grid m) (block 2) (ensures (y i j) (x i j))""",
        f"(MOV a (* ctaid.x n)) {program}",
        kind,
    )


def swizzle(rng):
    kind, change, formula = _moving(rng)
    side = rng.choice([4, 4, 8])
    column = rng.choice(
        ["(^ {1} {0})", "(^ {1} (>> {0} 1))", "(^ {1} (<< (& {0} 1) 1))", f"(& (+ {{1}} {{0}}) {side - 1})"]
    )
    slot = f"(at s (+ (* {{0}} {side}) {column}))".format
    place = f"(+ (* ctaid.x {side * side}) (+ (* j {side}) tid.x))"
    each = f"(For (j tid.y {side} 2) {{}})".format
    return kernel(
        f"""(scalar i32 n) (in x ({kind} n {side} {side})) (out y ({kind} n {side} {side}))
        (shared s ({kind} {side * side})) (requires (<= 1 n 2)) (grid n) (block {side} 2)
        (ensures (y r i j) {formula.format("(x r j i)")})""",
        each(f"(Load v (at x {place})) {change} (Store {slot('j', 'tid.x')} v)") + "(Barrier)"
        + each(f"(Load v {slot('tid.x', 'j')}) (Store (at y {place}) v)"),
        kind,
    )  # fmt: skip


def atomics(rng):
    """Old values that steer or are kept, and counts by bin."""
    ids, counter = "(in ids (i32 n) (values 0 2))", "(inout z (i32 1) zeroed)"
    buffers, body = rng.choice([
        (f"{counter} (inout y (i32 4))", "(Atomic.ADD a (at z 0) 1) (If (< (u32 a) 4) (Atomic.ADD _ (at y a) i))"),
        (f"{counter} (inout y (i32 n))", "(Atomic.ADD a (at z 0) 1) (Store (at y a) i)"),
        (f"{counter} (out y (i32 n))", "(Atomic.MAX a (at z 0) i) (Store (at y i) a)"),
        (f"{counter} (in x (i32 4))", "(Atomic.EXCH a (at z 0) i) (Load v (at x (& a 3)))"),
        ("(inout z (i32 n)) (out y (i32 n)) (ensures (y i) (z i))", "(Atomic.ADD v (at z i) 1) (Store (at y i) v)"),
        ("(inout y (i32 n)) (ensures (y i) (+ (y i) n))", "(Atomic.ADD _ (at y i) n)"),
        (f"{ids} (inout y (i32 2) zeroed) (ensures (y t) (sum k n (if (== (ids k) t) 1 0)))",
         "(Load a (at ids i)) (Atomic.ADD _ (at y a) 1)"),
        (f"{ids} (in x (i32 n)) (inout y (i32 2)) (ensures (y t) (+ (y t) (sum k n (if (== (ids k) t) (x k) 0))))",
         "(Load a (at ids i)) (Load v (at x i)) (Atomic.ADD _ (at y a) v)"),
    ])  # fmt: skip
    launch, program = cover(rng, "n", body)
    return kernel(f"(scalar i32 n) {buffers} (requires (<= 1 n 4)) {launch}", program)


LAYOUTS = (views, volume, computed, multiples, swizzle, atomics)
