"""Makes a kernel from a seed: an idiom with a slip or two, or free code with a claim that only just holds or fails."""

import math
import random

from randomised.arithmetic import COMPARISONS
from randomised.expressions import expression
from randomised.idioms import DATA, GLOBAL, IDIOMS, count, kernel
from randomised.layouts import LAYOUTS
from randomised.oracle import examine
from randomised.sums import SUMS
from randomised.trees import clauses, parse, places, spliced, words

EDGES = (2**31 - 1, -(2**31), 2**30, 65535, 65536, 0x55555556, -1431655765, 255, -256, 2**31 - 4)
_KIN = [
    ("<", "<=", "!="), (">", ">=", "!="), ("==", "<=", ">="), ("+", "-", "|", "^"), ("min", "max"), ("and", "or"),
    ("<<", ">>"), ("&", "|"), ("IDIV", "IREM"), ("n", "m"), ("i", "j", "tid.x"), ("a", "b"), ("v", "w", "e", "f", "g"),
    ("tid.x", "ctaid.x", "laneid", "tid.y"), ("ntid.x", "nctaid.x"), ("Break", "Continue", "Exit"),
    ("Vote.ALL", "Vote.ANY", "Vote.UNI"), ("Shuffle.UP", "Shuffle.DOWN", "Shuffle.BFLY", "Shuffle.IDX"),
    ("FADD", "FSUB", "FMAX"), ("FMAX", "FMIN"), ("FMUL", "FDIV"), ("Atomic.ADD", "Atomic.MAX", "Atomic.EXCH"),
    ("tid.y", "tid.z"), ("ctaid.y", "ctaid.z"),
]  # fmt: skip


def generate(seed):
    """A family's name and a kernel, which may be ill-typed if a slip made it read a register that nothing writes."""
    rng = random.Random(seed)
    families = rng.choices([FREE, IDIOMS, LAYOUTS, SUMS, [expression]], [32, 20, 14, 24, 10])[0]
    family = rng.choice(families)
    if families is FREE:
        return family.__name__.strip("_"), family(rng)
    tree = parse(family(rng))
    for _ in range(rng.choice([0, 0, 0, 1] if family is expression else [0, 0, 1, 1, 1, 1, 2])):
        tree = _slip(rng, tree, 3 if families is SUMS else 0)
    return family.__name__, tree


def _rare(rng, tree):
    """A condition that holds at one size, or in one lane or iteration, or both."""
    _, low, _, high = clauses(tree, "requires")[0][1]
    size, lane = ("==", "n", rng.randint(low, high)), ("==", "tid.x", rng.randint(0, 2))
    index = ("==", "i", rng.choice([("-", "n", 1), rng.randint(0, high)])) if rng.random() < 0.3 else size
    return rng.choice([("and", size, lane), ("and", size, lane), index, ("and", index, lane)])


def _slip(rng, tree, weight_of_terms):
    used, rare = words(tree[-1][4:]), _rare(rng, tree)
    edits = {"number": [], "word": [], "statement": [], "term": [], "identity": []}
    for path, part in places(tree):
        if len(path) < 2 or path[0] != len(tree) - 1 or path[1] < 4:
            if part in ("distinct", "zeroed"):
                edits["statement"].append((path,))
            elif isinstance(part, int) and tree[path[0]][0] in ("grid", "block", "ensures", "shared"):
                edits["number"] += [(path, other) for other in (part - 1, part + 1) if other > 0]
            continue
        match part:
            case int():
                edits["number"] += [(path, other) for other in (part + 1, part - 1, part * 2) if abs(other) < 2**31]
            case float():
                edits["identity"] += [(path, other) for other in (0.0, -0.0, 1.0, -1024.0, -math.inf)]
            case str():
                kin = [other for group in _KIN if part in group for other in group if other != part]
                edits["word"] += [(path, other) for other in kin if path[-1] == 0 or other in used or "." in other]
            case ("Barrier" | "WarpBarrier",):
                edits["statement"] += [(path,), (path, ("If", ("<", "tid.x", rng.randint(1, 8)), part))] * 2
            case ("If", condition, *body) if body[-1][0] != "Else":
                edits["statement"] += [(path, *body), (path, ("If", condition, ("If", ("not", rare), *body)))]
            case ("Store" | "Load", *_):
                edits["statement"] += [(path, ("If", ("not", rare), part)), (path, ("If", rare, ("Exit",)), part)]
                edits["statement"].append((path, part, ("If", rare, part)))
            case (mnemonic, target, source, amount, *rest) if mnemonic.startswith("Shuffle"):
                other = ("if", rare, rng.choice([("+", amount, 1), 0]), amount)
                edits["term"].append((path, (mnemonic, target, source, other, *rest)))
            case (mnemonic, target, *rest) if mnemonic == "Atomic.ADD" or (
                target in DATA and target in words(tuple(rest))
            ):
                edits["term"] += [(path, ("If", ("not", rare), part)), (path, part, ("If", rare, part))]
                edits["term"] += [(path, part, part), (path,)][: rng.randint(0, 2)]
    groups = [group for group in [*edits.values(), *[edits["term"]] * weight_of_terms] if group]
    return spliced(tree, *rng.choice(rng.choice(groups)))


class Code:
    """Random statements over the names that have values so far."""

    def __init__(self, rng, names, wild):
        self.rng, self.names, self.wild = rng, list(names), wild

    def constant(self):
        return self.rng.choice(EDGES if self.rng.random() < self.wild else (0, 1, 1, 2, 2, 3, 4, 5, 7, 8, -1, -3))

    def value(self, depth=2):
        rng = self.rng
        if depth <= 0 or rng.random() < 0.2:
            return rng.choice(self.names)
        a, b = self.value(depth - 1), self.value(depth - 1) if rng.random() < 0.5 else self.constant()
        if rng.random() < self.wild:
            narrow, shift = rng.choice(["i8", "u8", "i16", "u16"]), rng.choice([1, 4, 16, 30, 31])
            wide = rng.choice(
                [f"(* (i64 {a}) (i64 {self.value(0)}))", f"(* (u64 (u32 {a})) {rng.choice(EDGES) % 2**32})"]
            )
            return rng.choice([
                f"(i32 ({narrow} {a}))", f"(<< {a} {shift})", f"(>> {a} {shift})", f"(i32 (>> (u32 {a}) {shift}))",
                f"(i32 (>> {wide} {shift + 16}))", f"(abs {a})", f"(~ {a})", f"(- {a})", f"(* {a} {b})",
                f"({rng.choice(['<<', '>>'])} {a} {self.value(0)})", f"(i32 (min (u32 {a}) (u32 {self.value(0)})))",
            ])  # fmt: skip
        if rng.random() < 0.1:
            return f"(if {self.condition(depth - 1)} {a} {b})"
        if rng.random() < 0.2:
            return f"({rng.choice(['<<', '>>', '*'])} {a} {rng.randint(1, 3)})"
        return f"({rng.choice(['+', '+', '+', '-', '-', '*', 'min', 'max', '&', '|', '^'])} {a} {b})"

    def condition(self, depth=1):
        rng = self.rng
        if depth > 0 and rng.random() < 0.2:
            return f"({rng.choice(['and', 'or'])} {self.condition(depth - 1)} {self.condition(depth - 1)})"
        a, b = self.value(depth), self.value(0) if rng.random() < 0.5 else self.constant()
        if rng.random() < 0.15:
            a, b = f"(u32 {a})", b % 2**32 if isinstance(b, int) else f"(u32 {b})"
        return f"({rng.choice(list(COMPARISONS))} {a} {b})"

    def assignment(self, target):
        rng, unsigned = self.rng, self.rng.choice(["", ".U32"])
        divisor = rng.choice([self.constant() or 6, self.constant() or 10, "n", f"(| {self.value(0)} 1)"])
        choices = [f"(MOV {target} {self.value()})"] * 4
        choices += [f"({name}{unsigned} {target} {self.value(1)} {divisor})" for name in ("IDIV", "IREM")]
        if rng.random() < self.wild:
            choices += [f"(IMUL.HI{unsigned} {target} {self.value(1)} {rng.choice(EDGES)})"] * 2
            choices.append(f"({rng.choice(['POPC', 'CLZ', 'BREV'])} {target} {self.value(1)})")
        return rng.choice(choices)

    def loop(self, counter, inside):
        rng = self.rng
        start, end = rng.choice([0, 0, 1, "tid.x"]), rng.choice(["n", "n", 3, 4, "(+ n tid.x)", self.value(0)])
        self.names.append(counter)
        body = inside()
        self.names.pop()
        if rng.random() < 0.2:
            return rng.choice([
                f"(For ({counter} {end} {start} {-rng.randint(1, 3)}) {body})",
                f"(For ({counter} 1 {end} {counter}) {body})",
                f"(MOV {counter} {end}) (While (> {counter} 0) (MOV {counter} (>> {counter} 1)) {body})",
                f"(For ({counter} (- 2147483640 n) (+ 2147483640 tid.x) {rng.randint(1, 9)}) {body})",
            ])  # fmt: skip
        return count(rng, counter, start, end, rng.choice([1, 1, 2, 3, "ntid.x"]), body)

    def block(self, plain, counters="ij", depth=2):
        """Statements from `plain`, among guards, loops and ways out of them."""
        rng, parts = self.rng, []
        for _ in range(rng.randint(1, 3)):
            roll = rng.random() if depth else 1
            if roll < 0.25 and counters:
                parts.append(self.loop(counters[0], lambda: self.block(plain, counters[1:], depth - 1)))
            elif roll < 0.45:
                otherwise = f"(Else {self.block(plain, counters, depth - 1)})" if rng.random() < 0.3 else ""
                parts.append(f"(If {self.condition()} {self.block(plain, counters, depth - 1)} {otherwise})")
            elif rng.random() < 0.15:
                way = rng.choice(["Exit"] if counters == "ij" else ["Break", "Break", "Continue", "Exit"])
                parts.append(f"(If {self.condition()} ({way}))")
            else:
                parts.append(plain())
        return " ".join(parts)


def _tight(rng, contract, program):
    """Makes a claim, true or only just false, about the value that the program gives to `PROBE`."""

    def claiming(buffer, claim):
        return parse(kernel(f"(in x (i32 {buffer})) {contract}", program.replace("PROBE", claim)))

    events = examine(claiming(1, "(Load w (at x d))")).indices["x"] or [(0, {"n": 1})]
    seen = {value for value, _ in events}
    low, high, miss = min(seen), max(seen), rng.random() < 0.5
    if rng.random() < 0.5:
        value, where = rng.choice(events)
        here = " ".join(f"(== {name} {at})" for name, at in where.items())
        return claiming(1, f"(If (and {here} (== d {value if rng.random() < 0.8 else value ^ 1})) (Assert (< n 0)))")
    if high - low < 2**20 and low > -(2**31) and high < 2**31 - 1 and rng.random() < 0.6:
        start, extent = rng.choice([(low + miss, high - low + 1), (low, max(high - low + 1 - miss, 1))])
        return claiming(extent, f"(Load w (at x (- d {start})))")
    absent = [value + 1 for value in sorted(seen) if value + 1 not in seen and value < 2**31 - 1] or [low]
    claims = [f"(!= d {rng.choice(sorted(seen) if miss else absent)})"] * 2
    claims += [f"({'<' if miss else '<='} d {high})", f"({'>' if miss else '>='} d {low})"]
    return claiming(1, f"(Assert {rng.choice(claims)})")


def _arithmetic(rng):
    low = rng.choice([-3, 0, 2**31 - 6, -(2**31), 65533, 2**30 - 2, 46338])
    code, lines = Code(rng, ["n", "m", "m", "tid.x", "ctaid.x"], 0.35), []
    for target in "abcd"[rng.randint(0, 3) :]:
        lines.append(code.assignment(target))
        code.names += [target] * 3
    contract = f"(scalar i32 n m) (requires (<= 1 n 4) (<= {low} m {low + 5})) (grid 2) (block {rng.randint(2, 6)})"
    return _tight(
        rng,
        contract,
        f"{' '.join(lines)} (If {code.condition()} PROBE)" if rng.random() < 0.4 else f"{' '.join(lines)} PROBE",
    )


def _flow(rng):
    code = Code(rng, ["n", "tid.x", "a", "b"], 0.05)

    def plain():
        target = rng.choice("ab")
        step = rng.choice([1, 1, 2, -1, code.value(0)])
        return rng.choice([f"(MOV {target} (+ {target} {step}))"] * 2 + [code.assignment(target), probe()])

    def probe():
        return f"(MOV d {rng.choice(['a', code.names[-1], code.value(1)])}) PROBE"

    start = f"(MOV a {rng.choice([0, 'tid.x', 'n'])}) (MOV b {rng.choice([0, 1, 'tid.x'])})"
    loop = code.loop("i", lambda: code.block(plain, "j", 1))
    contract = f"(scalar i32 n) (requires (<= 1 n {rng.randint(3, 9)})) (grid 1) (block {rng.randint(1, 4)})"
    return _tight(rng, contract, f"{start} {loop} {probe()}")


def _sharing(rng):
    """Threads pass values through an array, with barriers that may be too few or out of step."""
    block = rng.choice([2, 4, 4, 8])
    code = Code(rng, ["n", "n", "tid.x"], 0)
    array = rng.choice([f"(shared s (i32 {2 * block}))"] * 3 + [f"(inout s (i32 {2 * block}))"])

    def slot():
        shift = rng.choice([1, block, code.names[-1], f"(* {code.names[-1]} {block})"])
        index = rng.choice(["tid.x"] * 3 + [f"(+ tid.x {shift})", f"(^ tid.x {shift})", shift, code.value(1)])
        return f"(at s (& (+ (* tid.x 0) {index}) {2 * block - 1}))"

    def plain():
        fence = rng.choice(["(Barrier)"] * 4 + ["", "", "(WarpBarrier)", "(WarpBarrier (mask (<< 3 (& tid.x 6))))"])
        stored = rng.choice(["v", "tid.x", 1, code.value(1)])
        choices = [f"(Store {slot()} {stored})", f"(Load v {slot()})"] * 3 + [f"(Atomic.ADD _ {slot()} 1)"]
        pair = rng.choice([slot()[:-1].replace("(at s ", "(at s (& -2 ") + "))", "(at s (* tid.x 2))"])
        choices += [
            f"(MOV b {stored}) (Store {pair} (vec v b))",
            f"(Load {rng.choice(['(vec v b)', '(vec b v)'])} {pair})",
        ]
        return f"{_narrow(code, slot()) if rng.random() < 0.2 else rng.choice(choices)} {fence}"

    fill = rng.choice(["(Store (at s tid.x) tid.x)", "(For (c tid.x (* 2 ntid.x) ntid.x) (Store (at s c) c))"])
    last = rng.choice(["(Store (at y tid.x) v)"] * 2 + ["(MOV d v) PROBE"] * ("shared" in array))
    grid = rng.choice([1, 1, 1, 2])
    contract = f"(scalar i32 n) (inout y (i32 {block})) {array} (requires (<= 1 n 5)) (grid {grid}) (block {block})"
    return _tight(rng, contract, f"(MOV v 0) {fill} (Barrier) {code.block(plain)} {plain()} {last}")


def _narrow(code, address):
    width = code.rng.choice([8, 16])
    offset = code.rng.randrange(0, 4, width // 8) + (code.rng.random() < 0.05)
    return code.rng.choice([
        f"(Load.{width}.RAW v {address} {offset})",
        f"(MOV b {code.value(1)}) (Store.{width}.RAW {address} b {offset})",
    ])  # fmt: skip


def _relay(rng):
    """A value goes through rounds of stores and loads that are all in order, and then decides an address."""
    block = rng.choice([2, 4, 8])
    code = Code(rng, ["n", "tid.x", "tid.x"], 0)

    def plain():
        own = rng.choice(["(* tid.x 2)", "(+ (* tid.x 2) 1)", f"(+ (* tid.x 2) (& {code.names[-1]} 1))"])
        store = rng.choice([f"(Store (at s {own}) {code.value(1)})"] * 3 + [
            f"(Store (at s {own}) (+ v 1))", f"(MOV b {code.value(1)}) (Store (at s (* tid.x 2)) (vec v b))",
        ])  # fmt: skip
        store = _narrow(code, f"(at s {own})") if rng.random() < 0.25 else store
        load = f"(Load v (at s (& {code.value(1)} {2 * block - 1})))"
        return rng.choice([
            store, f"(If {code.condition(0)} {store})", f"(Load v (at s {own}))", f"(Barrier) {load} (Barrier)",
        ])  # fmt: skip

    steps = [rng.choice([plain, plain, lambda: _rounds(rng, code, plain)])() for _ in range(rng.randint(1, 4))]
    contract = f"(scalar i32 n) (shared s (i32 {2 * block})) (requires (<= 1 n 4)) (grid 1) (block {block})"
    start = "(MOV v tid.x) (MOV b 9) (Store (at s (* tid.x 2)) (vec v b))"
    last = f"(Barrier) (Load d (at s (& {code.value(1)} {2 * block - 1}))) (MOV d (+ d {rng.choice([0, 'v'])}))"
    return _tight(rng, contract, f"{start} {' '.join(steps)} {last} PROBE")


def _rounds(rng, code, plain):
    code.names.append("i")
    body = " ".join(plain() for _ in range(rng.randint(1, 3)))
    code.names.pop()
    return count(rng, "i", 0, rng.choice(["n", "n", 3]), 1, body)


def _definedness(rng):
    """Registers and shared cells that only some paths write, and only some paths use."""
    code = Code(rng, ["n", "tid.x"], 0)
    conditions = [code.condition(rng.randint(0, 1)) for _ in range(2)]

    def plain():
        guard = rng.choice([*conditions, code.condition(0), "(> n 0)"])
        slot = f"(at s (+ (* tid.x 2) (& {code.names[-1]} 1)))"
        action = rng.choice([
            "(MOV v 1)", "(MOV a v)", "(MOV v a)", "(MOV a (+ a 1))", f"(MOV v (if {guard} v 0))", f"(Load v {slot})",
            f"(Store {slot} v)", f"(Store {slot} 1)", "(Store (at y tid.x) v)", "(If (> a 1) (MOV v 2))",
        ])  # fmt: skip
        return rng.choice([action, f"(If {guard} {action})"])

    start = f"(If {conditions[0]} (MOV v 0)) (If {rng.choice([*conditions, '(> n 0)'])} (MOV a 0))"
    return parse(
        kernel(
            "(scalar i32 n) (inout y (i32 3)) (shared s (i32 6)) (requires (<= 1 n 4)) (grid 1) (block 3)",
            f"{start} {code.block(plain)} (If {rng.choice(conditions)} (Store (at y tid.x) v))",
        )
    )


def _meetings(rng):
    """Barriers, warp operations and ways out, in control flow that may differ between threads."""
    code = Code(rng, ["n", "n", "ctaid.x", "tid.x"], 0)

    def meeting():
        mask = rng.choice([""] * 4 + ["(mask 3)", "(mask 12)", "(mask 6)", "(mask (<< 3 (& tid.x 2)))"])
        return rng.choice(["(Barrier)", "(Barrier)", f"(WarpBarrier {mask})", f"(Vote.ANY p (> n 1) {mask})"])

    def plain():
        step = rng.choice([meeting] * 4 + [lambda: "(Exit)", lambda: f"(Store (at s tid.x) {code.names[-1]})"])()
        if rng.random() < 0.2:
            step = f"(Store (at s tid.x) tid.x) {step} (Load v (at s (^ tid.x {rng.randint(1, 2)})))"
        guard = rng.choice(
            ["(< tid.x 2)", "(>= tid.x 2)", f"({rng.choice(['<', '=='])} {code.names[-1]} {code.value(0)})"]
        )
        return rng.choice([step, step, f"(If {guard} {step})", f"(If {guard} {step} (Else {meeting()}))"])

    contract = "(scalar i32 n) (shared s (i32 4)) (requires (<= 1 n 4)) (grid 2) (block 4)"
    return parse(kernel(contract, code.block(plain, depth=rng.randint(0, 2))))


def _lanes(rng):
    code = Code(rng, ["n", "n", "tid.x", "a"], 0)

    def plain():
        mode, width = rng.choice(["UP", "DOWN", "BFLY", "IDX"]), rng.choice([2, 8, 32, 32])
        mask = rng.choice([""] * 5 + ["(mask 65535)", "(mask (<< 65535 (& tid.x 16)))"])
        return rng.choice([
            f"(Shuffle.{mode} a {code.value(1)} {rng.choice([1, 2, 5, 16, code.value(0)])} (width {width}) {mask})",
            f"(Shuffle.{mode} a a {rng.randint(0, 4)} (width {width}) {mask})",
            f"(Vote.{rng.choice(['ALL', 'ANY', 'UNI'])} p {code.condition()} {mask}) (If p (MOV a (+ a 1)))",
            f"(Vote.BALLOT a {code.condition()} {mask})",
            f"(Barrier.POPC a {code.condition()})",
        ])  # fmt: skip

    contract = f"(scalar i32 n) (requires (<= 1 n 4)) (grid 1) (block {rng.choice([8, 16, 32, 32, 40, 64])})"
    return _tight(rng, contract, f"(MOV a {GLOBAL}) {code.block(plain, depth=1)} (MOV d a) PROBE")


FREE = (_arithmetic, _arithmetic, _flow, _flow, _flow, _sharing, _sharing, _relay, _definedness, _meetings, _lanes)
