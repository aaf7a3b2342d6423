"""Prints a kernel as CUDA, and its contract as TOML."""

import json
import math

from randomised.arithmetic import COMPARISONS, FLOAT_INSTRUCTIONS, TYPES, fit, operand
from randomised.floats import REAL
from randomised.idioms import DATA
from randomised.oracle import is_real
from randomised.trees import clauses, words

PRELUDE = """\
typedef signed char i8; typedef short i16; typedef int i32; typedef long long i64; typedef float f32; typedef bool pred;
typedef unsigned char u8; typedef unsigned short u16; typedef unsigned u32; typedef unsigned long long u64;
#define INLINE static __device__ __forceinline__
INLINE f32 through_half(f32 a) { asm("{.reg .b16 h; cvt.rn.f16.f32 h, %0; cvt.f32.f16 %0, h;}" : "+f"(a)); return a; }
INLINE f32 ex2(f32 a) { asm("ex2.approx.f32 %0, %0;" : "+f"(a)); return a; }
"""
_SPECIALS = {"tid": "threadIdx", "ntid": "blockDim", "ctaid": "blockIdx", "nctaid": "gridDim"}
_LANE = "((threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % 32)"
_ROUNDED = {"+": "__fadd_rn", "-": "__fsub_rn", "*": "__fmul_rn", "/": "__fdiv_rn"}
_FLOAT_CALLS = {
    "min": "fminf", "max": "fmaxf", "abs": "fabsf", "fma": "fmaf", "sqrt": "sqrtf", "rsqrt": "rsqrtf", "ex2": "ex2",
    "f16": "through_half",
}  # fmt: skip
_CALLS = {
    "IMUL.HI": "__mulhi", "IMUL.HI.U32": "__umulhi", "POPC": "__popc", "CLZ": "__clz", "BREV": "__brev",
    "Barrier.POPC": "__syncthreads_count", "Shuffle.UP": "__shfl_up_sync", "Shuffle.DOWN": "__shfl_down_sync",
    "Shuffle.BFLY": "__shfl_xor_sync", "Shuffle.IDX": "__shfl_sync", "Vote.ALL": "__all_sync", "Vote.ANY": "__any_sync",
    "Vote.UNI": "__uni_sync", "Vote.BALLOT": "__ballot_sync", "Atomic.ADD": "atomicAdd", "Atomic.MAX": "atomicMax",
    "Atomic.EXCH": "atomicExch",
}  # fmt: skip
_PLAIN = {"Break": "break;", "Continue": "continue;", "Exit": "return;", "Barrier": "__syncthreads();"}


class Printer:
    """Indices are signed, which the optimiser exploits, unless the kernel is `wrapping`. Data always wrap."""

    def __init__(self, kernel, wrapping):
        self.kernel, self.wrapping, self.real = kernel, wrapping, is_real(kernel)
        self.registers = {name: s[1] for s in kernel[-1][1:] if s[0] == "reg" for name in s[2:]}
        self.elements = {c[1]: c[2][0] for c in clauses(kernel, "in", "out", "inout", "shared")}

    def source(self, name):
        parameters = [
            f"{'const ' * (c[0] == 'in')}{c[2][0]}* {c[1]}" for c in clauses(self.kernel, "in", "out", "inout")
        ] + [f"i32 {size}" for c in clauses(self.kernel, "scalar") for size in c[2:]]
        lines = [f"__shared__ __align__(16) {c[2][0]} {c[1]}[{c[2][1]}];" for c in clauses(self.kernel, "shared")]
        lines += [" ".join(f"{kind} {register} = 0;" for register, kind in self.registers.items())]
        body = self.block(self.kernel[-1][1:])
        return f'extern "C" __global__ void {name}({", ".join(parameters)}) {{\n{" ".join(lines)}\n{body}\n}}\n'

    def value(self, form, kind="i32"):
        text, own = self.typed(form)
        return text if own else f"(({kind}){fit(text, kind)}LL)"

    def typed(self, form):
        """The text and its type, or a number and None."""
        if isinstance(form, float):
            return f"({form}f)" if math.isfinite(form) else f"({'-' * (form < 0)}__int_as_float(0x7f800000))", "f32"
        if isinstance(form, str):
            special, _, axis = form.partition(".")
            if axis or form == "laneid":
                return f"(i32){_SPECIALS[special]}.{axis}" if axis else f"(i32){_LANE}", "i32"
            return form, self.registers.get(form, "i32")
        kinds = [] if isinstance(form, int) else [self.typed(part)[1] for part in form[1:]]
        if not kinds or not (any(kinds) or form[0] in (*TYPES, "f32")):
            return int(operand(form, {})[0]), None
        head, *parts = form
        kind = next(filter(None, kinds[head == "if" :]), "i32")
        texts = [self.value(part, kind) for part in parts]
        if head == "if":
            return f"({texts[0]} ? {texts[1]} : {texts[2]})", kind
        if head in (*TYPES, "f32"):
            return f"(({head}){self.value(parts[0], head)})", head
        if head in COMPARISONS:
            return f"(({kind}){texts[0]} {head} ({kind}){texts[1]})", "pred"
        if head in ("and", "or", "not"):
            return (
                f"(!{texts[0]})" if head == "not" else f"({(' && ' if head == 'and' else ' || ').join(texts)})",
                "pred",
            )
        if kind == "f32":
            return self.floating(head, texts), kind
        return f"(({kind})({self.integer(form, kind, texts)}))", kind

    def floating(self, head, texts):
        if head in _FLOAT_CALLS or (len(texts) == 2 and not self.real):
            return f"{(_FLOAT_CALLS | _ROUNDED)[head]}({', '.join(texts)})"
        return f"({f' {head} '.join(texts)})" if texts[1:] else f"(-{texts[0]})"

    def integer(self, form, kind, texts):
        head, bits = form[0], TYPES[kind][0]
        work = f"u{bits}" if self.wrapping or words(form) & set(DATA) else kind
        a = texts[0]
        if head in ("<<", ">>"):
            count = f"(u32){texts[1]}"
            if head == ">>" and kind[0] == "i":
                return f"{a} >> min({count}, {bits - 1}u)"
            return f"{count} < {bits} ? (u{bits}){a} {head} {count} : 0"
        if head in ("min", "max"):
            return f"{head}(({kind}){a}, ({kind}){texts[1]})"
        if head == "abs":
            return f"{a} < 0 ? -({work}){a} : ({work}){a}"
        return f" {head} ".join(f"({work}){text}" for text in texts) if texts[1:] else f"{head}({work}){a}"

    def cell(self, address):
        return f"{address[1]}[{self.value(address[2])}]"

    def block(self, body):
        return "\n".join(self.statement(statement) for statement in body if statement[0] not in ("reg", "Else"))

    def statement(self, statement):
        value = self.value
        match statement:
            case (word,) if word in _PLAIN:
                return _PLAIN[word]
            case ("If", condition, *body):
                otherwise = f" else {{\n{self.block(body[-1][1:])}\n}}" if body and body[-1][0] == "Else" else ""
                return f"if ({value(condition)}) {{\n{self.block(body)}\n}}{otherwise}"
            case ("For", (counter, start, end, step), *body):
                test = value((">" if isinstance(step, int) and step < 0 else "<", counter, end))
                head = f"{counter} = {value(start)}; {test}; {counter} = {value(('+', counter, step))}"
                return f"for ({head}) {{\n{self.block(body)}\n}}"
            case ("While", condition, *body):
                return f"while ({value(condition)}) {{\n{self.block(body)}\n}}"
            case ("Loop", *body):
                return f"for (;;) {{\n{self.block(body)}\n}}"
            case ("Assert", condition):
                return f"if (!{value(condition)}) __trap();"
            case ("Load", ("vec", *registers), address):
                copies = " ".join(f"{r} = wide.{axis};" for r, axis in zip(registers, "xyzw", strict=False))
                return f"{{ auto wide = *(const {self.vector(address, registers)}*)&{self.cell(address)}; {copies} }}"
            case ("Store", address, ("vec", *registers)):
                vector = self.vector(address, registers)
                return f"*({vector}*)&{self.cell(address)} = make_{vector}({', '.join(registers)});"
            case ("Load", target, address) if self.wrapping:  # Such a load is often a probe that nothing uses.
                return f"{target} = *(volatile const {self.elements[address[1]]}*)&{self.cell(address)};"
            case ("Load", target, address):
                return f"{target} = {self.cell(address)};"
            case ("Store", address, source):
                return f"{self.cell(address)} = {value(source)};"
            case (mnemonic, first, second, offset) if mnemonic.endswith(".RAW"):
                verb, bits, _ = mnemonic.split(".")
                place = f"(char*)&{self.cell(second if verb == 'Load' else first)} + {offset}"
                if verb == "Load":
                    return f"{{ i{bits} part; memcpy(&part, {place}, sizeof part); {first} = part; }}"
                return f"{{ i{bits} part = {second}; memcpy({place}, &part, sizeof part); }}"
            case (mnemonic, target, address, source) if mnemonic.startswith("Atomic"):
                return f"{f'{target} = ' * (target != '_')}{_CALLS[mnemonic]}(&{self.cell(address)}, {value(source)});"
            case (mnemonic, *rest) if mnemonic.startswith(("WarpBarrier", "Shuffle", "Vote")):
                options = {
                    part[0]: value(part[1]) for part in rest if isinstance(part, tuple) and part[0] in ("mask", "width")
                }
                mask = options.get("mask", "~0u")
                if mnemonic == "WarpBarrier":
                    return f"__syncwarp({mask});"
                more = [value(rest[2]), options.get("width", "32")] if mnemonic.startswith("Shuffle") else []
                return f"{rest[0]} = {_CALLS[mnemonic]}({', '.join([mask, value(rest[1]), *more])});"
            case (mnemonic, target, *rest):
                return f"{target} = {self.computed(mnemonic, rest)};"

    def vector(self, address, registers):
        return f"{'int' if self.elements[address[1]] == 'i32' else 'float'}{len(registers)}"

    def computed(self, mnemonic, parts):
        texts = [self.value(part) for part in parts]
        if mnemonic in FLOAT_INSTRUCTIONS:
            return self.floating(FLOAT_INSTRUCTIONS[mnemonic], texts)
        if mnemonic in _CALLS:
            return f"{_CALLS[mnemonic]}({', '.join(texts)})"
        if mnemonic in ("MOV", "IMAD"):
            return self.value(("+", ("*", *parts[:2]), parts[2])) if parts[1:] else texts[0]
        (a, b), sign = texts, "/" if mnemonic.startswith("IDIV") else "%"
        if mnemonic.endswith(".U32"):
            return f"(u32){a} {sign} (u32){b}"
        return (
            f"{b} == -1 ? {f'-(u32){a}' if sign == '/' else 0} : {a} {sign} {b}" if self.wrapping else f"{a} {sign} {b}"
        )


def zeroed(kernel):
    """The kernel that is printed: its registers start at zero, as C++ gives no meaning to reading them otherwise."""
    head, declarations, body = kernel[-1][0], kernel[-1][1:4], kernel[-1][4:]
    zeros = [("MOV", name, 0.0 if kind == "f32" else 0) for _, kind, *names in declarations for name in names]
    used = words(body)
    return (*kernel[:-1], (head, *declarations, *(zero for zero in zeros if zero[1] in used), *body))


def _infix(form, buffers=("x", "y", "z", "ids")):
    if not isinstance(form, tuple):
        return str(form) if isinstance(form, str) or str(form)[0] != "-" else f"({form})"
    head, *parts = form[0], *map(_infix, form[1:])
    if head in buffers:
        return f"{head}[{', '.join(parts)}]"
    if head == "if":
        return f"({parts[1]} if {parts[0]} else {parts[2]})"
    if head[0].isalpha() and head not in ("and", "or"):
        return f"{head}({', '.join(parts)})"
    return f"({f' {head} '.join(parts)})" if parts[1:] else f"({head}{parts[0]})"


def contract(kernel, name):
    """One `[[kernels]]` table."""
    keys = {head: [_infix(part) for part in clauses(kernel, head)[0][1:]] for head in ("grid", "block", "requires")}
    keys |= {"kernel": name, "ensures": [], "written": []}
    for _, cell, *rest in clauses(kernel, "ensures"):
        formula, *where = (part for part in rest if part != REAL)
        narrowing = "".join(f" where {_infix(condition)}" for _, condition in where)
        keys["ensures"].append(f"{_infix(cell)} {REAL if REAL in rest else '='} {_infix(formula)}{narrowing}")
    parameters = {}
    for direction, buffer, (element, *shape), *attributes in clauses(kernel, "in", "out", "inout"):
        parameters[buffer] = f"{direction} {element}[{', '.join(map(_infix, shape))}]"
        for attribute in attributes:
            match attribute:
                case ("written", variables, condition):
                    keys["written"].append(f"{_infix((buffer, *variables))} where {_infix(condition)}")
                case ("strides", *strides):
                    parameters[buffer] += f" strides [{', '.join(map(_infix, strides))}]"
                case (word, *numbers):
                    parameters[buffer] += f" {word} {'..'.join(map(str, numbers))}"
                case word:
                    parameters[buffer] += f" {word}"
    parameters |= {size: "i32" for clause in clauses(kernel, "scalar") for size in clause[2:]}
    tables = {"[[kernels]]": keys, "[kernels.params]": parameters}
    return "".join(
        f"{title}\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in table.items() if value)
        for title, table in tables.items()
    )
