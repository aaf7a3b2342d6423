"""Correct kernels in the shapes that people write, each with its details drawn at random."""

GLOBAL = "(+ (* ctaid.x ntid.x) tid.x)"
DATA = ("v", "w", "e", "f", "g", "h")


def kernel(contract, program, kind="i32", more=""):
    """The registers for data have the type `kind`."""
    registers = f"(reg i32 a b c d i j) (reg {kind} {' '.join(DATA)} {more}) (reg pred p)"
    return f"(kernel random {contract} (program {registers} {program}))"


def guard(rng, condition, body):
    return rng.choice([f"(If {condition} {body})", f"(If (not {condition}) (Exit)) {body}"])


def count(rng, counter, start, end, step, body):
    """A loop over `range(start, end, step)`, for a positive step."""
    begin, advance = f"(MOV {counter} {start})", f"(MOV {counter} (+ {counter} {step}))"
    forms = [f"(For ({counter} {start} {end} {step}) {body})"] * 2 + [
        f"{begin} (While (< {counter} {end}) {body} {advance})",
        f"{begin} (Loop (If (>= {counter} {end}) (Break)) {body} {advance})",
        f"{begin} (If (< {counter} {end}) (Loop {body} {advance} (If (>= {counter} {end}) (Break))))",
        f"(For ({counter} {start} (+ {end} 3) {step}) (If (>= {counter} {end}) (Continue)) {body})",
    ]
    if (start, step) == (0, 1):
        forms += [
            f"(For ({counter} (- {end} 1) -1 -1) {body})",
            f"{begin} (While (!= {counter} {end}) {body} {advance})",
            f"(MOV {counter} {end}) (While (!= {counter} 0) (MOV {counter} (- {counter} 1)) {body})",
        ] * 2
    if all(isinstance(number, int) for number in (start, end, step)) and 0 < end - start <= 4:
        copies = " ".join(f"(MOV {counter} {k}) {body}" for k in range(start, end, step))
        forms += [copies] * 5 * ("Break" not in body and "Continue" not in body)
    return rng.choice(forms)


def cover(rng, size, body):
    """A launch, and code that runs `body` once for each `i` below `size`."""
    block, items = rng.choice([2, 3, 4, 8]), rng.choice([2, 3, 4])
    tiles = f"(grid (cdiv {size} {block * items})) (block {block})"
    guarded = f"(If (< i {size}) {body})"
    chunk = f"(MOV c (* {GLOBAL} {items}))"
    return rng.choice([
        (f"(grid (cdiv {size} {block})) (block {block})", f"(MOV i {GLOBAL}) {guard(rng, f'(< i {size})', body)}"),
        (f"(grid {rng.randint(1, 3)}) (block {block})", count(rng, "i", GLOBAL, size, "(* nctaid.x ntid.x)", body)),
        (tiles, count(rng, "j", 0, items, 1, f"(IMAD i (+ (* ctaid.x {items}) j) {block} tid.x) {guarded}")),
        (tiles, chunk + count(rng, "i", "c", f"(min {size} (+ c {items}))", 1, body)),
    ])  # fmt: skip


def mapping(rng):
    k = rng.randint(2, 5)
    unsigned = rng.choice(["", ".U32"])
    code, index = rng.choice([
        ("(MOV a i)", "i"),
        ("(MOV a (- (- n 1) i))", "(- (- n 1) i)"),
        (f"(IREM{unsigned} a (+ i {k}) n)", f"(% (+ i {k}) n)"),
        (f"(IDIV{unsigned} a i {k})", f"(/ i {k})"),
        ("(IMUL.HI.U32 a i -1431655765) (MOV a (>> a 1))", "(/ i 3)"),
        ("(MOV a (& i -4))", "(- i (% i 4))"),
        (f"(MOV a (min (+ i {k}) (- n 1)))", f"(min (+ i {k}) (- n 1))"),
        (f"(MOV a (if (< i {k}) i (- i {k})))", f"(if (< i {k}) i (- i {k}))"),
    ])  # fmt: skip
    value, formula = rng.choice([("v", "{}"), ("(+ v i)", "(i32 (+ {} i))"), (f"(* v {k})", f"(i32 (* {{}} {k}))")])
    launch, program = cover(rng, "n", f"{code} (Load v (at x a)) (Store (at y i) {value})")
    return kernel(
        f"""(scalar i32 n) (in x (i32 n)) (out y (i32 n)) (requires (<= 1 n {rng.randint(5, 26)})) {launch}
        (ensures (y i) {formula.format(f"(x {index})")})""",
        program,
    )


def transpose(rng):
    move = "(Load v (at x (+ (* a m) b))) (Store (at y (+ (* b n) a)) v)"
    tile = rng.choice([2, 4])
    slot = rng.choice([f"(+ (* {{0}} {tile + 1}) {{1}})", f"(+ (* {{0}} {tile}) (^ {{0}} {{1}}))"])
    corner = f"(IMAD a ctaid.y {tile} {{}}) (IMAD b ctaid.x {tile} {{}})"
    tiles = f"(grid (cdiv m {tile}) (cdiv n {tile})) (block {tile} {tile})"
    launch, program = rng.choice([
        cover(rng, "(* n m)", f"(IDIV a i m) {rng.choice(['(IREM b i m)', '(MOV b (- i (* a m)))'])} {move}"),
        ("(grid 2) (block 3)", count(rng, "a", "ctaid.x", "n", 2, count(rng, "b", "tid.x", "m", 3, move))),
        ("(grid n) (block 1)", "(MOV a ctaid.x)" + count(rng, "b", 0, "m", 1, move)),
        (tiles, corner.format("tid.y", "tid.x") + guard(rng, "(and (< a n) (< b m))", move)),
        (f"{tiles} (shared s (i32 {tile * tile + tile}))", f"""{corner.format("tid.y", "tid.x")}
            (If (and (< a n) (< b m)) (Load v (at x (+ (* a m) b))) (Store (at s {slot.format("tid.y", "tid.x")}) v))
            (Barrier) {corner.format("tid.x", "tid.y")}
            (If (and (< a n) (< b m))
              (Load v (at s {slot.format("tid.x", "tid.y")})) (Store (at y (+ (* b n) a)) v))"""),
    ])  # fmt: skip
    return kernel(
        f"""(scalar i32 n m) (in x (i32 n m)) (out y (i32 m n)) (requires (<= 1 n 5) (<= 1 m 6)) {launch}
        (ensures (y i j) (x j i))""",
        program,
    )


def triangle(rng):
    relation, end = rng.choice([("<=", "(+ ctaid.x 1)"), ("<", "ctaid.x")])
    return kernel(
        f"""(scalar i32 n) (in x (i32 n)) (out y (i32 n n) (written (i j) ({relation} j i))) (requires (<= 1 n 7))
        (grid n) (block 2) (ensures (y i j) (x j))""",
        count(rng, "j", "tid.x", end, 2, "(Load v (at x j)) (Store (at y (+ (* ctaid.x n) j)) v)"),
    )


def staging(rng):
    block = rng.choice([2, 4, 8])
    barrier = rng.choice(["(Barrier)", "(Barrier)", "(WarpBarrier)"])
    half, last = rng.choice([("0", barrier), (f"(* (& j 1) {block})", "")])
    partner, source = rng.choice([
        (f"(- {block - 1} tid.x)", f"(- {block - 1} t)"),
        (f"(& (+ tid.x 1) {block - 1})", f"(% (+ t 1) {block})"),
        ("(^ tid.x 1)", "(- (+ t 1) (* 2 (% t 2)))"),
    ])  # fmt: skip
    body = f"""(IMAD i (+ (* ctaid.x n) j) {block} tid.x) (Load v (at x i)) (Store (at s (+ tid.x {half})) v)
        {barrier} (Load w (at s (+ {partner} {half}))) (Store (at y i) w) {last}"""
    return kernel(
        f"""(scalar i32 n m) (in x (i32 (* n m) {block})) (out y (i32 (* n m) {block})) (shared s (i32 {2 * block}))
        (requires (<= 1 n 4) (<= 1 m 2)) (grid m) (block {block}) (ensures (y r t) (x r {source}))""",
        count(rng, "j", 0, "n", 1, body),
    )


def reduction(rng):
    block = rng.choice([4, 8, 32])
    halving = f"(MOV d {block // 2}) (While (> d 0) {{}} (MOV d (>> d 1)))"
    fold = "(Load w (at s (+ tid.x d))) (MOV v (+ v w)) (Store (at s tid.x) v)"
    combine = rng.choice([
        "(Store (at s tid.x) v) (Barrier)" + halving.format(f"(If (< tid.x d) {fold}) (Barrier)"),
        f"""(Store (at s tid.x) v) (For (d 1 {block} d) (Barrier) (If (== (& tid.x (- (* d 2) 1)) 0) {fold}))""",
        halving.format(f"(Shuffle.{rng.choice(['DOWN', 'BFLY'])} w v d) (MOV v (+ v w))"),
        "(If (== tid.x 0) (Store (at s 0) 0)) (Barrier) (Atomic.ADD _ (at s 0) v) (Barrier) (Load v (at s 0))",
        "(Store (at s tid.x) v) (Barrier) (If (!= tid.x 0) (Exit))"
        + count(rng, "j", 1, block, 1, "(Load w (at s j)) (MOV v (+ v w))"),
    ])  # fmt: skip
    gather = count(rng, "i", "tid.x", "n", block, "(Load w (at x (+ (* ctaid.x n) i))) (MOV v (+ v w))")
    return kernel(
        f"""(scalar i32 n) (in x (i32 2 n)) (out y (i32 2)) (shared s (i32 {block})) (requires (<= 1 n 10))
        (grid 2) (block {block})""",
        f"(MOV v 0) {gather} {combine} (If (== tid.x 0) (Store (at y ctaid.x) v))",
    )


def shuffle(rng):
    block, width, k = rng.choice([32, 64]), rng.choice([4, 16, 32]), rng.randint(1, 3)
    mode, source = rng.choice([
        ("UP", f"(if (>= (% i {width}) {k}) (- i {k}) i)"),
        ("DOWN", f"(if (< (+ (% i {width}) {k}) {width}) (+ i {k}) i)"),
        ("IDX", f"(+ (- i (% i {width})) {k})"),
    ])  # fmt: skip
    return kernel(
        f"""(scalar i32 n) (in x (i32 n)) (out y (i32 n)) (requires (<= 29 n 37)) (grid (cdiv n {block}))
        (block {block}) (ensures (y i) (if (< {source} n) (x {source}) 0))""",
        f"""(MOV i {GLOBAL}) (MOV v 0) (If (< i n) (Load v (at x i))) (Shuffle.{mode} w v {k} (width {width}))
        {guard(rng, "(< i n)", "(Store (at y i) w)")}""",
    )


def vote(rng):
    store = "(Store (at y i) i)"
    program = rng.choice([
        f"(Vote.ALL p (< i n)) (If p {store} (Else (If (< i n) {store})))",
        f"(Vote.ANY p (< i n)) (If (not p) (Exit)) (If (< i n) {store})",
        "(Vote.BALLOT a (< i n)) (If (< i n) (Shuffle.IDX w i 0 (mask a)) (Store (at y i) (+ w laneid)))",
        f"(Barrier.POPC a (< i n)) (If (< tid.x a) {store})",
    ])  # fmt: skip
    block = rng.choice([8, 32])
    return kernel(
        f"""(scalar i32 n) (out y (i32 n)) (requires (<= 28 n 35)) (grid (cdiv n {block})) (block {block})
        (ensures (y i) i)""",
        f"(MOV i {GLOBAL}) {program}",
    )


def vectors(rng):
    width, registers = rng.choice([(2, "(vec v w)"), (4, "(vec v w a b)")])
    wide = f"(Load {registers} (at x i)) (Store (at y i) {registers})"
    narrow = "(Load v (at x j)) (Store (at y j) v)"
    program = rng.choice([
        f"(MOV i (* {GLOBAL} {width})) (If (<= (+ i {width}) n) {wide} (Else {count(rng, 'j', 'i', 'n', 1, narrow)}))",
        f"(MOV c (& n {-width}))" + count(rng, "i", f"(* {GLOBAL} {width})", "c", f"(* nctaid.x {2 * width})", wide)
        + count(rng, "j", f"(+ c {GLOBAL})", "n", "(* nctaid.x 2)", narrow),
    ])  # fmt: skip
    return kernel(
        f"""(scalar i32 n) (in x (i32 n)) (out y (i32 n)) (requires (<= 1 n 19)) (grid (cdiv n {2 * width})) (block 2)
        (ensures (y i) (x i))""",
        program,
    )


def indexed(rng):
    buffers, body = rng.choice([
        ("(in ids (i32 n) (values 0 3)) (in x (i32 3)) (out y (i32 n)) (ensures (y i) (x (ids i)))",
         "(Load v (at x a)) (Store (at y i) v)"),
        ("(in ids (i32 n) (values -1 2)) (in x (i32 2)) (out y (i32 n))"
         "(ensures (y i) (if (< (ids i) 0) 0 (x (ids i))))",
         "(MOV v 0) (If (>= a 0) (Load v (at x a))) (Store (at y i) v)"),
        ("(in ids (i32 n) (values 0 4) distinct) (inout y (i32 4))", "(Store (at y a) i)"),
        ("(in ids (i32 n) (values 0 3)) (inout y (i32 3))", "(Atomic.ADD _ (at y a) 1)"),
        ("(in ids (i32 n) (values 0 3)) (inout y (i32 3))", "(Store (at y a) (+ a 1))"),
        ("(in ids (i32 n) (values 0 3)) (inout y (i32 n 2))", "(For (b 0 a 1) (Store (at y (+ (* i 2) b)) i))"),
        ("(inout ids (i32 n) (values 0 3) distinct) (inout y (i32 3))",
         "(Store (at ids i) (- 2 a)) (Load b (at ids i)) (Store (at y b) i)"),
        ("(inout ids (i32 n) (values 0 3)) (in x (i32 3))",
         "(For (d 0 2 1) (Load b (at ids i)) (Load v (at x b)) (Store (at ids i) (min (+ b 1) 2)))"),
        ("(in ids (i32 n) (values 0 3) distinct) (out y (i32 n))", "(If (< a n) (Store (at y a) i))"),
    ])  # fmt: skip
    launch, program = cover(rng, "n", f"(Load a (at ids i)) {body}")
    return kernel(f"(scalar i32 n) {buffers} (requires (<= 1 n 3)) {launch}", program)


def in_place(rng):
    launch, program = cover(rng, "n", "(Load v (at y i)) (Store (at y i) (+ v 1))")
    return kernel(
        f"(scalar i32 n) (inout y (i32 n)) (requires (<= 1 n 14)) {launch} (ensures (y i) (i32 (+ (y i) 1)))", program
    )


def digits(rng):
    """The index is a number whose digits are the block, the thread and two loop counters, in any order."""
    block, items = rng.randint(2, 4), rng.randint(1, 3)
    places = [("ctaid.x", "m"), ("tid.x", block), ("i", "n"), ("j", items)]
    rng.shuffle(places)
    index = "0"
    for digit, radix in places:
        digit = rng.choice(
            [digit] * 4 + [f"(- (- {radix} 1) {digit})", f"(if (== {digit} 0) (- {radix} 1) (- {digit} 1))"]
        )
        index = f"(+ (* {index} {radix}) {digit})" if index != "0" else digit
    return kernel(
        f"""(scalar i32 n m) (out y (i32 (* n m {block * items}))) (requires (<= 1 n 3) (<= 1 m 3)) (grid m)
        (block {block}) (ensures (y i) i)""",
        count(rng, "i", 0, "n", 1, count(rng, "j", 0, items, 1, f"(MOV a {index}) (Store (at y a) a)")),
    )


def overwriting(rng):
    """The last of several stores counts, and a load sees the latest."""
    put, get = "(Store (at y i) {})".format, "(Load v (at y i))"
    body, formula = rng.choice([
        (f"{put(0)} (If (< i m) {put('n')})", "(if (< i m) n 0)"),
        (count(rng, "b", 0, "m", 1, put("(+ b i)")), "(- (+ i m) 1)"),
        (f"{put('i')} {count(rng, 'b', 0, 'm', 1, get + put('(+ v 2)'))}", "(+ i (* 2 m))"),
        (f"{put('i')} {get} (If (> v 1) {put('(- v 1)')})", "(if (> i 1) (- i 1) i)"),
        (f"(MOV v i) {count(rng, 'b', 0, 'm', 1, '(MOV v (+ v n))')} {put('v')}", "(+ i (* n m))"),
        (f"{put(1)} (Atomic.ADD _ (at y i) m)", "(+ m 1)"),
    ])  # fmt: skip
    launch, program = cover(rng, "n", body)
    buffer = rng.choice(["(out y (i32 n) rewrite)", "(inout y (i32 n))"])
    return kernel(
        f"(scalar i32 n m) {buffer} (requires (<= 1 n 9) (<= 1 m 3)) {launch} (ensures (y i) (i32 {formula}))", program
    )


IDIOMS = (
    mapping, mapping, transpose, triangle, staging, reduction, shuffle, vote, vectors, indexed, in_place, digits,
    overwriting,
)  # fmt: skip
