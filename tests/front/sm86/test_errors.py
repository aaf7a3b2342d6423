"""Every kind of mistake in a .sm86 file is an InputError that points at it. `»` marks the place."""

import pytest

from certify.diagnostics.errors import InputError
from certify.front.loader import LoadOptions, load

CONTRACT = """(grid 1) (block 32) (in x (f32 64)) (in b (u8 64)) (out y (f16 64)) (inout c (i32 4))
    (scalar i32 n) (scalar u32 u) (scalar f32 a) (size m) (shared s (f32 4 8))"""
TOML = 'grid = [1]\nblock = [32]\n[params]\nx = "in f32[32]"\ny = "out f32[32]"\n'


@pytest.fixture
def refused(tmp_path):
    def check(text, words, **options):
        path = tmp_path / "k.sm86"
        path.write_text(text.replace("»", ""))
        with pytest.raises(InputError) as caught:
            load(path, LoadOptions(**options))
        error = caught.value
        assert words in f"{error.message} | {error.hint}"
        if "»" in text:
            before = text.partition("»")[0].split("\n")
            assert (error.span.file, error.span.line, error.span.column) == (
                str(path),
                len(before),
                len(before[-1]) + 1,
            )
        return error

    return check


def table(text):
    """Each line is a mistake, then `=>`, then words of the message or of its hint."""
    rows = [tuple(part.strip() for part in line.split("=>")) for line in text.strip().splitlines()]
    return pytest.mark.parametrize(("text", "words"), rows, ids=[words for _, words in rows])


@table("""
    ; only a comment                                     => has no kernel
    »(kernel k (program)                                 => is not closed
    (kernel k)»)                                         => closes nothing
    (include »"common.inc)                               => string is not closed
    »// a comment                                        => starts with `;`
    (const A »1,024)                                     => is not a number
    »\x1b[1m(kernel k)                                   => U+001B
    »words                                               => expected a form
    »(kernal k)                                          => did you mean `kernel`
    (kernel »my-kernel)                                  => ASCII letters
    »(kernel k (grid 1) (block 1))                       => has no `program`
    »(kernel k (grid 1) (program))                       => has no `block`
    »(kernel k (program))                                => has no contract
    (macro (K) (kernel k (grid 1) (block 1) (program))) (K) (K) => two kernels named
    »(reg i32 i)                                         => inside `program`
    (include »"comon.inc")                               => did you mean `common.inc`
    (include "k.sm86")                                   => includes itself
    (const A 1) (const »A 2)                             => already defined
    (const SIZE 1) (const B (+ 1 »SIZ))                  => did you mean `SIZE`
    (const A »(/ 1 0))                                   => division by zero
    (const A »(log2 3))                                  => not a power of two
    (const A »(<< 1.5 2))                                => is for integers
    (const A »(** 7 (** 9 99)))                          => at most 4096 bits
    (const A »(not 1 2))                                 => takes 1 operand
    (static-assert »(< 2 1) "too small")                 => too small
    (macro »M (Exit))                                    => name and parameters
    (macro »(M a a) a)                                   => same name
    (macro »(repeat a) a)                                => is built in
    (macro (M a) a) »(M)                                 => write (M a)
    (macro (M) 1) (const A »M)                           => is a macro
    (macro (M) 1 2) (const A »(M))                       => several forms
    (macro (M) (M)) (M)                                  => limit of 100
    (macro (m a) (m (+ a a))) (const A (m 1))            => limit of 100
    »(repeat (i 0xffffffffffffffffffff))                 => limit of 500,000
    (repeat »(i 0 4 0))                                  => step is 0
    (repeat »4)                                          => a counter and its range
""")
def test_mistakes_in_a_file(refused, text, words):
    refused(text, words)


@table("""
    »(ensure (y i) 0)                                    => did you mean `ensures`
    »(Exit)                                              => inside `(program
    »(grid 2)                                            => second `grid`
    (target »sm_20)                                      => sm_86
    (schedule »mine)                                     => manual
    (in z »f32)                                          => a type and a shape
    (in z (»f33 4))                                      => is not a type
    (in z (f32 »q))                                      => `q` is not defined
    (in z (f32 »(2 * n)))                                => operator comes first
    (in z (f32 »(** n 2)))                               => is for constants
    (in z (f32 4) »distinkt)                             => did you mean `distinct`
    (in z (f32 4) (align 4) »(align 8))                  => given twice
    (in z (f32 4) »(align 3))                            => power of two
    (in x (f32 4))                                       => declared twice
    (const N 4) (scalar i32 »N)                          => a constant of the same name
    »(ensures y 0)                                       => a cell of a buffer
    (ensures (y i) »(x i))                               => convert it with `f16
    (shared »x (f32 4))                                  => declared twice
    (shared t »(f32 n))                                  => add `dynamic`
    (shared t »(f32 0))                                  => at least 1
    (shared t »(pred 4))                                 => cannot have the type
    (shared t (f32 n) dynamic) »(shared v (f32 n) dynamic) => one dynamic shared array
""")
def test_mistakes_in_a_clause(refused, text, words):
    refused(f"(kernel k {CONTRACT}\n {text} (program))", words)


@table("""
    (IMAD R6 »R40 2 1)                                   => read before any write
    (Load R12 x) (Store »R12 R12)                        => an address is needed
    (MOV R8 1) (Pack R14 »R8 a)                          => a float (f32) is needed
    (Wide »R11 n 4 x)                                    => even number
    (Wide »R254 n 4 x)                                   => up to 252
    (Wide R10 n 4 x) (MOV R11 0) (Load R0 »R10)          => other half was overwritten
    (Wide R10 n 4 x) (MOV R10 0) (MOV R0 »R11)           => other half was overwritten
    (Wide R10 n 4 x) (MOV R0 »R11)                       => high half of the pair
    (Wide R10 n 4 »xx)                                   => did you mean `x`
    (Wide R10 n 4 »n)                                    => a buffer
    (Wide R10 n »0x80000000 x)                           => does not fit i32
    (MOV »R255 0)                                        => there is no R255
    (MOV »P0 n)                                          => cannot hold
    (MOV R0 1) (If (< n 0) (MOV R0 a)) (MOV R1 »R0)      => on one path
    (MOV R0 1) (Loop (MOV R1 »R0) (MOV R0 a))            => on one path
    (MOV R0 1) (While (< n 0) (MOV R0 a)) (MOV R1 »R0)   => on one path
    (MOV R0 1) (Loop (If (< n 0) (MOV R0 a) (Continue)) (MOV R1 »R0)) => on one path
    (If (< n 0) (MOV R0 1) (Exit)) (MOV R1 »R0)          => read before any write
    (reg i32 i) (MOV R0 »i)                              => read before any write
    (reg f32 (v 2)) (MOV (v 0) 0) (Store s »v)           => part of `v`
    (reg i32 i) (MOV »i a)                               => declared as i32
    (reg i32 »n)                                         => already defined
    (reg »ptr p)                                         => (ptr f32)
    (reg f32 »(v 2000))                                  => at most 1024
    (reg f32 (v 2)) (MOV (v »2) 0)                       => at most 1
    (reg f32 (v 2)) (MOV (v »n) 0)                       => constant integer
    (reg f32 (v 2)) (MOV »(v 0 0) 0)                     => indexed by 2
    (reg f32 (v 2)) (MOV »v 0)                           => is an array
    (reg f32 (v 2)) (Load (slice v 1 »2) x)              => at most 1
    (If (< n 0) (reg i32 i) (MOV i 0)) (MOV R0 »i)       => is not defined
    (MOV »i 0)                                           => (reg i32 i)
    (MOV »n 0)                                           => not a register
    (MOV R0 »m)                                          => is no argument
    (MOV R0 »n,)                                         => only spaces
    (MOV R0 »"one")                                      => expected an operand
    (MOV R0 »(x 0))                                      => reads an element
    (MOV R0 »(/ n 2))                                    => IDIV
    »(IMAD R6 n 2)                                       => takes 4 operands, not 3
    (»IMADD R6 n 2 1)                                    => did you mean `IMAD`
    (»LDG R0 x)                                          => did you mean `Load`
    (»IADD.FTZ R0 n 1)                                   => cannot take the suffix
    (IADD R0 n »1.5)                                     => an integer
    (IADD R0 n »0x100000000)                             => does not fit
    (IADD R0 n »(i64 n))                                 => `CVT` converts
    (FADD R0 »n n)                                       => a float is needed
    (FMUL R0 a »(/ 1 2))                                 => rounds down
    (FMUL R0 a »1e39)                                    => too large
    »(FADD.RZ.RM R0 a a)                                 => cannot go with
    »(FADD.SAT.F64 R0 1 1)                               => no .SAT for f64
    »(ISETP P0 n 0)                                      => needs a mode
    (ISETP.LT P0 n »u)                                   => depends on the sign
    (ISETP.LT P0 u »-1)                                  => does not fit u32
    (IMUL R0 »x 2)                                       => move an address
    (LOP3 R0 n n n »n)                                   => constant integer
    »(CVT R0 a)                                          => needs the type
    (CVT.F64.RZ R0 »a)                                   => no .RZ from f32 to f64
    (CVT.F32 R0 »x)                                      => one number
    (Cast.F64 R0 »a)                                     => 64 bits
    »(Pack.F32 R0 a a)                                   => f16x2 or bf16x2
    (Join R0 »a a)                                       => f16, bf16
    (Low R0 »a)                                          => a pair
    (Prologue »n 31)                                     => constant integer
    (Load R0 x »n)                                       => byte offset
    (Load.128 »R2 x)                                     => multiple of 4
    (reg f32 (v 3)) (Load »v x)                          => cannot move 3
    (reg f32 v) (Load »(vec v v) x)                      => appears twice
    (reg i32 i) (Load »i b)                              => Load.8
    (reg pred p) (Load »p b)                             => kept in memory
    »(Load.NC R0 s)                                      => for global memory
    (Load R0 »(at x 1 2))                                => cannot take 2 indices
    (Store y »a)                                         => memory holds f16
    (Store.32 b »1)                                      => only 0 can fill
    »(Atomic _ c 1)                                      => needs an operation
    »(Atomic.CAS _ c 1)                                  => expected value
    »(Atomic.MAX _ s a)                                  => no `Atomic.MAX` on f32
    »(Barrier.AND)                                       => takes 2 to 4 operands
    »(Barrier.ARRIVE 1)                                  => takes 2 operands
    (Barrier »16 64)                                     => there is no barrier 16
    (Barrier 1 »48)                                      => a positive multiple of 32 threads
    »(Vote P0 PT)                                        => needs a mode
    (Shuffle.UP R0 »x 1)                                 => 32 bits
    (Shuffle.UP R0 n 1 »(width 3))                       => power of two
    (MOV R0 1 »(mask 1))                                 => cannot take
    (MOV R0 1 (wait »load))                              => is no scoreboard
    (If »n (Exit))                                       => compare it
    »(Else (Exit))                                       => inside an `If`
    »(Break)                                             => outside any loop
    (For »i (Exit))                                      => a counter and its range
    (For (i 0 n »0))                                     => step is 0
    (For (»R0 a 1))                                      => an integer counter
    (Loop (Exit) »(invariant (< n 1)))                   => must come first
    (Loop (invariant (< »a 1)))                          => an integer is needed
    (Assert PT »1)                                       => expected a string
""")
def test_mistakes_in_a_program(refused, text, words):
    refused(f"(kernel k {CONTRACT} (program\n {text}))", words)


@table("""
    (xNext (»xIMUL (byte 1)) xEnd)                       => is not expected
    (xNext (»yExit) xEnd)                                => `x
    »(xNext (xExit))                                     => takes 2 operands
    (xNext (xExit) »xEn)                                 => did you mean `xEnd`
    (xNext (xLoad (byte »256) xInputPointer) xEnd)       => at most 255
    (xNext (xLoad (byte 2) »xSecondOutputPointer) xEnd)  => no second `out` buffer
    (xNext (xLoad (byte 2) »(byte 4) xU0) xEnd)          => R4 is read before any write
    (xNext »(constructor SM86InstructionBody SM86Nop) xEnd) => is not known
    xEnd »Some prose                                     => expected a definition
    »(Exit)                                              => expected a program
""")
def test_mistakes_in_the_nested_spelling(refused, tmp_path, text, words):
    (tmp_path / "k.toml").write_text(TOML)
    refused(f"def k : (family SM86Program) =\n {text}", words)


def test_a_contract_for_another_kernel_is_refused(refused, tmp_path):
    (tmp_path / "k.toml").write_text(f'kernel = "other"\n{TOML}')
    refused("def »k : (family SM86Program) = xEnd", "it is for other")


def test_a_second_contract_is_not_ignored(refused, tmp_path):
    refused("»(kernel k (grid 1) (block 1) (program))", "would be ignored", contract=tmp_path / "k.toml")


def test_indentation_shows_which_parenthesis_is_missing(refused):
    refused("(kernel k\n  (program\n    »(MOV R0 1\n    (Exit)))", "before line 4")


def test_deep_nesting_is_refused(refused):
    refused(f"(const A {'(- ' * 5000}1{')' * 5001}", "limit of 100")


def test_an_error_points_through_an_include_and_a_macro(refused, tmp_path):
    (tmp_path / "m.inc").write_text("\n(macro (M) (MOV R0 R1))")
    span = refused(f'(include "m.inc") (kernel k {CONTRACT} (program\n(M)))', "R1 is read before").span
    assert (span.file, span.line, span.via.file, span.via.line) == (
        str(tmp_path / "m.inc"),
        2,
        str(tmp_path / "k.sm86"),
        3,
    )


def test_an_included_file_only_defines(refused, tmp_path):
    (tmp_path / "m.inc").write_text("(kernel other)")
    refused('(include "m.inc")', "cannot stand in an included file")


HOPPER = """(target sm_90a) (grid 2) (block 128) (inout g (f32 64)) (inout m (f16 64 64) (tensormap 8 64) (swizzle 128))
    (shared s (f32 4 8)) (shared t (f16 64 64) (swizzle 128)) (shared h (f16 64 32) (swizzle 64))
    (shared b (mbarrier 2))"""


@table("""
    (Setup »s 1)                                         => is no mbarrier
    (Setup b »0)                                         => counts 1 to 1048575 arrivals
    (Load R0 »b)                                         => whose bytes are opaque
    (Await b »2)                                         => a parity is 0 or 1
    (Await »(peer b 1) 0)                                => may be in another block
    »(Arrive b 2 (expect 16))                            => is one arrival
    (Arrive (peer b 1) (token »R0))                      => gives no token
    (Load R0 »m)                                         => is a tensor map
    (CopyBulk s (box »g 0) (barrier b))                  => is no tensor map
    (CopyBulk t »(box m 0) (barrier b))                  => has 2 axes
    »(CopyBulk t (box m 0 0))                            => needs an mbarrier
    »(CopyBulk h (box m 0 0) (barrier b))                => the shared array of 64
    »(CopyBulk s (box m 0 0) (barrier b))                => copies f16 to where f32
    »(CopyBulk t (box m 0 0) 16 (barrier b))             => a size of its own
    (CopyBulk g s »24)                                   => a multiple of 16 bytes
    (CopyBulk g s 16 (barrier »b))                       => has no mbarrier
    »(CopyBulk s s 16 (barrier b))                       => from shared to shared
    (CopyBulk (peer s 1) s 16 (barrier »b))              => in the block that it writes to
    (CopyBulk g s 16 (multicast »3))                     => can be multicast
    »(CopyBulk.MIN g s 16)                               => no `CopyBulk.MIN` of f32
    »(WaitGroups.READ 0)                                 => add .BULK
    (Load R0 »(swizzled s))                              => needs a swizzle
    (WGMMA »R0 (matrix t) (matrix t))                    => not an array of f32
    (WGMMA acc (matrix t) »acc)                          => must be in shared memory
    (WGMMA acc »(slice acc 0 2) (matrix t))              => give four registers
    (WGMMA acc (matrix t) »(matrix s))                   => layout of this matrix is not known
    (WGMMA acc (matrix t) (matrix t »(stride 8)))        => multiple of 16 bytes, not 8
    »(WGMMA (slice acc 0 3) (matrix t) (matrix t))       => gives 6 columns
    (reg f32 (new 4)) (WGMMA »new (matrix t) (matrix t)) => read before any write
    (SetRegisters.INC »100)                              => come in eights
    »(GridBarrier)                                       => add the clause `(cooperative)`
    »(Load.BLOCK R0 g)                                   => the scope of an order
    »(Load.ACQUIRE.NC R0 g)                              => cannot go with
""")
def test_hoppers_instructions(refused, text, words):
    refused(f"(kernel k {HOPPER} (program (reg f32 (acc 4)) (Fill acc 0)\n{text}))", words)


@table("""
    (program »(Fence.WGMMA))                             => it needs sm_90a: add `(target sm_90a)`
    (target sm_100a) (program »(Fence.WGMMA))            => not available on sm_100a
    (program »(Fence.PROXY))                             => it needs sm_90 or later
    (cluster 2) (program)                                => a cluster is not available on sm_86
    (cluster »0) (program)                               => must be at least 1
    (shared s »(f16 8 32) (swizzle 128)) (program)       => must have 64 elements
    (shared s (f16 8 32) »(swizzle 48)) (program)        => of 32, 64 or 128 bytes
    (program »(SetRegisters.DEC 40))                     => whole warpgroups
    (schedule manual) (program »(ClusterBarrier))        => part of a manual schedule
""")
def test_what_a_kernel_for_hopper_must_declare(refused, text, words):
    refused(f"(kernel k (grid 2) (block 32)\n{text})", words)
