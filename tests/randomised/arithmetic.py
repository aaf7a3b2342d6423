"""What the manual says that operands, instructions and contract expressions mean."""

import math
import operator
from functools import reduce
from itertools import pairwise

from randomised import floats
from randomised.floats import REAL, is_float

UNDEFINED, MURKY = "undefined", "murky"
"""Stand-ins for a value. The oracle draws no conclusion from a murky one: it may or may not be defined."""

TYPES = {f"{sign}{bits}": (bits, sign == "i") for sign in "iu" for bits in (8, 16, 32, 64)}
COMPARISONS = {
    "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "==": operator.eq, "!=": operator.ne,
}  # fmt: skip
_SPREADING = {"+": operator.add, "-": operator.sub, "*": operator.mul, "min": min, "max": max}
_MASKING = {"&": operator.and_, "|": operator.or_, "^": operator.xor, "and": operator.and_, "or": operator.or_}
_UNBOUNDED = {**_SPREADING, "/": operator.floordiv, "%": operator.mod, "cdiv": lambda a, b: -(-a // b)}
FLOAT_INSTRUCTIONS = {
    "FADD": "+", "FSUB": "-", "FMUL": "*", "FFMA": "fma", "FDIV": "/", "FMIN": "min", "FMAX": "max", "FNEG": "-",
    "FABS": "abs", "SQRT": "sqrt", "RSQRT": "rsqrt", "EX2": "ex2",
}  # fmt: skip
_FLOAT_TYPES = ("f32", "f16")
_FUNCTIONS = {*_UNBOUNDED, *FLOAT_INSTRUCTIONS.values(), *TYPES, *_FLOAT_TYPES, "exp"}


def fit(value, kind):
    if kind not in TYPES or not isinstance(value, int):
        return value
    bits, signed = TYPES[kind]
    value &= (1 << bits) - 1
    return value - (1 << bits) if signed and value >> bits - 1 else value


def operand(form, names):
    """A value and its type. Registers and floats count as i32, and a constant has no type until it meets one."""
    if isinstance(form, int):
        return form, None
    if isinstance(form, str):
        return names.get(form, UNDEFINED), "i32"
    if isinstance(form, float):
        return floats.literal(form, names.get(REAL)), "i32"
    head = form[0]
    if len(form) == 3:  # Most of the oracle's time is spent on such forms, so they take a short cut.
        (a, left), (b, right) = operand(form[1], names), operand(form[2], names)
        values, kinds = (a, b), (left, right)
        if type(a) is type(b) is int and (left or right) == "i32" and head in _SPREADING:
            whole = _SPREADING[head](a, b)
            if min(a, b, whole) >= -(2**31) and max(a, b, whole) < 2**31:
                return whole, "i32"
    else:
        values, kinds = zip(*[operand(part, names) for part in form[1:]], strict=True)
    if head == "if":
        kind = kinds[1] or kinds[2] or (kinds[0] and "i32")
        return values[0] if isinstance(values[0], str) else fit(values[1] if values[0] else values[2], kind), kind
    kind = head if head in TYPES else next(filter(None, kinds), None)
    result = "pred" if head in COMPARISONS and kind else kind
    if UNDEFINED in values or MURKY in values:
        spreads = head in COMPARISONS or head in ("+", "-", "not", "~")
        return UNDEFINED if spreads and MURKY not in values else MURKY, result
    if head not in COMPARISONS and (head in _FLOAT_TYPES or is_float(values[0]) or is_float(values[-1])):
        return floats.apply(head, values, names.get(REAL)), "i32"
    if head in ("<<", ">>"):
        count = min(fit(values[1], "u32"), 64)
        return fit(values[0] << count if head == "<<" else fit(values[0], kind) >> count, kind), kind
    a, *rest = values = [fit(value, kind) for value in values]
    if head in COMPARISONS:
        return all(COMPARISONS[head](*pair) for pair in pairwise(values)), result
    if not rest:
        return fit(a if head in TYPES else {"-": -a, "abs": abs(a), "~": ~a, "not": not a}[head], kind), kind
    return fit(reduce(_SPREADING.get(head) or _MASKING[head], values), kind), kind


def instruction(mnemonic, values, real=False):
    """The result of an arithmetic instruction on 32 bits. Raises ZeroDivisionError."""
    if mnemonic == "MOV":
        return values[0]
    if UNDEFINED in values or MURKY in values:
        return MURKY
    if mnemonic in FLOAT_INSTRUCTIONS:
        return floats.apply(FLOAT_INSTRUCTIONS[mnemonic], values, real)
    name = mnemonic.removesuffix(".U32")
    a, b, c = [*(fit(value, "i32" if name == mnemonic else "u32") for value in values), 0, 0][:3]
    match name:
        case "IMAD":
            return a * b + c
        case "IMUL.HI":
            return a * b >> 32
        case "IDIV" | "IREM":
            whole = abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)
            return whole if name == "IDIV" else a - whole * b
        case "POPC":
            return fit(a, "u32").bit_count()
        case "CLZ":
            return 32 - fit(a, "u32").bit_length()
        case "BREV":
            return int(f"{fit(a, 'u32'):032b}"[::-1], 2)
    raise NotImplementedError(mnemonic)


def exact(form, names, cell=None):
    """An expression of a contract, over unbounded integers. `cell` reads a buffer."""
    if isinstance(form, float):
        return floats.literal(form, names.get(REAL))
    if not isinstance(form, tuple):
        return form if isinstance(form, int) else names[form]
    head, *parts = form
    if head == "if":
        return exact(parts[1] if exact(parts[0], names, cell) else parts[2], names, cell)
    if head in ("sum", "maximum"):
        terms = [exact(parts[2], names | {parts[0]: k}, cell) for k in range(exact(parts[1], names, cell))]
        if head == "sum" or not terms:
            return sum(terms) if head == "sum" else -math.inf
        return floats.apply("max", terms, True) if is_float(terms[0]) else max(terms)
    values = [exact(part, names, cell) for part in parts]
    if head in COMPARISONS:
        return all(COMPARISONS[head](*pair) for pair in pairwise(values))
    if head in ("and", "or", "not"):
        return all(values) if head == "and" else any(values) == (head == "or")
    if head not in _FUNCTIONS:
        return cell(head, values)
    if head in _FLOAT_TYPES or any(map(is_float, values)):
        return floats.apply(head, values, names.get(REAL))
    return fit(values[0], head) if head in TYPES else reduce(_UNBOUNDED[head], values)
