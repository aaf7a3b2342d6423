"""A float formula, and a kernel for it after a rewrite that may hold bit for bit, over the reals or never."""

from randomised.arithmetic import COMPARISONS
from randomised.idioms import kernel
from randomised.trees import parse, places, show, spliced

_LEAVES = (("x", "i"), ("x", "i"), ("z", "i"), ("z", "i"), ("x", 0))
_CONSTANTS = (0.0, -0.0, 1.0, -1.0, 2.0, 0.5, 3.0)
_MNEMONICS = {
    "+": "FADD",
    "-": "FSUB",
    "*": "FMUL",
    "/": "FDIV",
    "fma": "FFMA",
    "min": "FMIN",
    "max": "FMAX",
    "sqrt": "SQRT",
}
_REWRITES = [parse(f"({pair})") for pair in (
    "(+ A B) (+ B A)", "(* A B) (* B A)", "(- A B) (- B A)", "(- A B) (- (- B A))", "(- A B) (+ A (- B))",
    "(+ (+ A B) C) (+ A (+ B C))", "(* (* A B) C) (* A (* B C))", "(+ (* A B) C) (fma A B C)",
    "(fma A B C) (+ (* A B) C)", "(fma A B C) (fma B A C)", "(fma A B C) (fma A C B)", "(- (* A B) C) (fma A B (- C))",
    "(* (+ A B) C) (+ (* A C) (* B C))", "(* A 2.0) (+ A A)", "(* A 3.0) (+ (+ A A) A)", "(/ A 2.0) (* A 0.5)",
    "(* A 0.0) 0.0", "(/ A B) (* A (/ 1.0 B))", "(max A B) (max B A)", "(max A B) (if (> A B) A B)",
    "(min A B) (if (< A B) A B)", "(min A B) (- (max (- A) (- B)))", "(max (max A B) C) (max A (max B C))",
    "(max (min A B) C) (min (max A C) B)", "(abs A) (max A (- A))", "(abs A) (if (< A 0.0) (- A) A)",
    "(- A) (- 0.0 A)", "(- A) (* A -1.0)", "(- (* A B)) (* (- A) B)", "(- (+ A B)) (- (- A) B)",
    "(abs (* A B)) (* (abs A) (abs B))", "(if (< A B) C D) (if (>= A B) D C)", "(if (< A B) C D) (if (> B A) C D)",
    "(if (< A B) C D) (if (<= A B) C D)", "(if (<= A B) C D) (if (> A B) D C)", "(if (== A B) C D) (if (!= A B) D C)",
    "(if (> A B) C D) (if (> (- A B) 0.0) C D)", "(if (>= A B) C D) (if (<= (- A) (- B)) C D)",
    "(f32 (f16 A)) A", "(f32 (f16 (- A))) (- (f32 (f16 A)))", "(sqrt (* A A)) (abs A)",
)]  # fmt: skip
_PADDINGS = [parse(text) for text in (
    "(+ A 0.0)", "(+ A -0.0)", "(- A 0.0)", "(* A 1.0)", "(- (- A))", "(max A A)", "(fma A 1.0 0.0)", "(- (+ A B) B)",
    "(/ (* A B) B)", "(fma B 0.0 A)", "(if (== A B) B A)", "(if (== B B) A 0.0)", "(* (* A 2.0) 0.5)",
)]  # fmt: skip


def _draw(rng, depth):
    if depth <= 0 or rng.random() < 0.2:
        return rng.choice(_LEAVES)
    a, b = _draw(rng, depth - 1), rng.choice([_draw(rng, depth - 1), _draw(rng, 0), rng.choice(_CONSTANTS[2:])])
    return rng.choice([
        *((head, a, b) for head in ("+", "+", "-", "*", "*", "/", "min", "max")), ("fma", a, b, _draw(rng, 0)),
        ("-", a), ("abs", a), ("f32", ("f16", a)),
        ("if", (rng.choice(list(COMPARISONS)), a, b), _draw(rng, 0), rng.choice([a, b])),
    ])  # fmt: skip


def _filled(pattern, holes):
    return (
        tuple(_filled(part, holes) for part in pattern) if isinstance(pattern, tuple) else holes.get(pattern, pattern)
    )


def _lowered(form, lines):
    """The operand that holds a formula's value, once the lines added have run."""
    if not isinstance(form, tuple):
        return form
    parts = [] if form in _LEAVES else [_lowered(part, lines) for part in form[1:]]
    if form[0] in COMPARISONS or form[0] == "f16":
        return (form[0], *parts)
    target = f"t{len(lines)}"
    if form in _LEAVES:
        lines.append(("Load", target, ("at", *form)))
    elif form[0] in _MNEMONICS and (form[0], len(parts)) != ("-", 1):
        lines.append((_MNEMONICS[form[0]], target, *parts))
    else:
        lines.append(("MOV", target, (form[0], *parts)))
    return target


def expression(rng):
    holes = {name: _draw(rng, rng.randint(0, 1)) for name in "ABCD"}
    sides = rng.choice(_REWRITES) if rng.random() < 0.75 else ("A", rng.choice(_PADDINGS))
    sides = sides[:: -1 if 0.0 not in sides and rng.random() < 0.3 else 1]
    around = ("=", _draw(rng, rng.choice([0, 0, 1, 2])))
    path = rng.choice([path for path, part in places(around) if part in _LEAVES])
    formula, computed = (spliced(around, path, _filled(side, holes))[1] for side in sides)
    lines = []
    result = _lowered(computed, lines)
    return kernel(
        f"""(scalar i32 n) (in x (f32 n)) (in z (f32 n)) (out y (f32 n)) (requires (<= 2 n 2)) (grid 1) (block 2)
        (ensures (y i) {rng.choice(["", "~="])} {show(formula)})""",
        f"(For (i tid.x n 2) {' '.join(map(show, lines))} (Store (at y i) {result}))",
        "f32",
        " ".join(line[1] for line in lines),
    )
