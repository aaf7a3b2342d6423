"""What each verdict and property means, in Markdown: the one source of `explain`, SARIF's rules and the docs."""

from __future__ import annotations

from textwrap import fill

from certify.spec.records import record


@record
class Explanation:
    claim: str
    """One sentence."""
    details: tuple[str, ...]
    advice: str = ""

    @property
    def paragraphs(self) -> list[str]:
        return [self.claim, *self.details, *([f"What to try: {self.advice}"] if self.advice else [])]

    def wrapped(self, width: int) -> str:
        return "\n\n".join(fill(p, width, break_on_hyphens=False, break_long_words=False) for p in self.paragraphs)


VERDICTS = {
    "proved": Explanation(
        "The property holds in every launch that the contract allows.",
        (
            "That is every size, block, thread, schedule and input, under the assumptions that the report lists. "
            "Sampling, a loop cut short or a skipped instruction never yields this verdict, and a contract that no "
            "launch can meet is an error.",
            "A property is shown for executions that have had no fault so far. When all are proved there can be no "
            "first fault, so all hold outright. While one is open, another stays proved only if its argument did not "
            "lean on the open one.",
        ),
    ),
    "refuted": Explanation(
        "The property fails, and the simulator has seen it fail.",
        (
            "The finding carries a witness: sizes, threads, the cell, and the inputs that matter, made as small as "
            "certify could. A solver's counterexample that does not replay is reported as unknown. One refuted "
            "property makes the kernel refuted.",
        ),
        "fix the kernel. If no real caller makes the witness's launch, say so in `requires`; a baseline will show "
        "reviewers that the contract became weaker.",
    ),
    "unknown": Explanation(
        "certify found neither a proof nor a fault that replays.",
        (
            "The finding names the line or the obligation that is in the way. The kernel may be right or wrong. A "
            "kernel with an unknown property and no refuted one is unknown.",
        ),
        "follow the finding's hint, bound the sizes in `requires`, fix some with `--set`, or raise `--timeout`.",
    ),
}

PROPERTIES = {
    "launch": Explanation(
        "The target can launch the kernel at every size.",
        (
            "The grid, the block, shared and local memory and the registers stay within the target's limits and the "
            "kernel's own `.maxntid` or `.reqntid`. No axis of the grid or the block is 0. A witness is a set of sizes "
            "at which the contract's launch breaks a limit.",
            "PTX does not say how many registers it needs. Where they could overflow a block, ptxas is asked, and "
            "without ptxas the report assumes that they fit. For a target whose limits are not known, it is unknown.",
        ),
        "put the large axis on the grid's x, since y and z end at 65,535, and require sizes of at least 1.",
    ),
    "bounds": Explanation(
        "Every access stays inside the buffer that its address came from.",
        (
            "Landing in some other buffer is a fault too. So is any write to an `in` buffer, and an atomic operation "
            "or a WMMA access in local memory. Arithmetic has the machine's width: where a 32-bit index wrapped "
            "around, the finding points at the instruction that wrapped.",
        ),
        "guard the last tile, and compute offsets in 64 bits where a buffer can pass 2^31 elements.",
    ),
    "alignment": Explanation(
        "The address of every access is a multiple of its width.",
        (
            "A buffer starts on 256 bytes unless its `align` says otherwise. A shared array has the alignment that it "
            "is declared with. More is assumed, with a warning, only if it holds in every order of the kernel's shared "
            "arrays, or in the order that ptxas gives them.",
        ),
        "require a row length that the vector's width divides, declare a shared array with `__align__(16)`, or use "
        "narrower accesses.",
    ),
    "bijection": Explanation(
        "Every cell of every `out` buffer is written exactly once.",
        (
            "A buffer marked `rewrite` needs each cell written at least once, and an `inout` buffer carries no such "
            "claim. For a cell that is left out, the simulator runs every block that could have written it. The "
            "proof also needs `termination`.",
        ),
        "round the grid up with `cdiv`, check each stride, and mark the buffer `rewrite` if a second write is meant.",
    ),
    "ensures": Explanation(
        "The outputs equal the contract's formulas.",
        (
            "Equal means bit for bit, except that one NaN is as good as another. A formula that has a float "
            "reduction, or is written with `~=`, holds over the reals: inputs are finite and rounding is ignored, so "
            "rounding never refutes it. The report says so beside the verdict.",
            "It is reported only for a contract with formulas, and its proof also needs `termination`.",
        ),
        "compare the witness's computed and expected values. If they differ by rounding alone, write `~=`.",
    ),
    "race": Explanation(
        "Any two accesses to a byte are ordered, unless both are reads.",
        (
            "A barrier orders only the threads that execute it. The lanes of a warp do not move in lock step, a "
            "shuffle orders no memory, and nor does `volatile`. The write of a `cp.async` is unordered, even "
            "for the thread that issued it, until that thread waits. Reading with `ld.global.nc` a byte that the "
            "kernel writes is a race.",
            "Two atomics with the same address and width do not race if their scopes cover both threads. Neither do "
            "two plain stores of the same value, or an atomic and a `volatile` or relaxed load. The report then lists "
            "that as an assumption. Two copies in flight to one cell always race.",
            "An mbarrier orders an arrival before a wait for its phase, and a release orders what came before it "
            "before an acquire that reads from it. A fence that pairs with nothing orders nothing. A bulk copy or a "
            "`wgmma` is unordered until it is waited for, and needs a proxy fence after a plain write. To use the "
            "registers of a `wgmma` in flight is a race, and so is to exit while a copy or another block may still use "
            "the block's shared memory.",
            "A load does not race in a thread where its value reaches no store, address, branch or guard, as in "
            "Triton's spare warps. In shared memory that draws a warning. Nor does a load race with a store whose "
            "value is computed from what it read, as through a shuffle. Both are listed as assumptions too.",
            "Each element of a vector atomic, and each half of an f16x2 or bf16x2, counts as an atomic of its own.",
        ),
        "put `__syncthreads()` or `__syncwarp()` between the two accesses. A loop that refills a shared tile needs "
        "a barrier after the reads as well as before them.",
    ),
    "barrier": Explanation(
        "Threads that must meet at a barrier or a warp operation do meet there.",
        (
            "Each thread of a block either arrives at the same barrier instruction or has exited. Exiting first is "
            "legal, and draws a warning. The mask of a warp operation must hold the lane itself, and each lane in it "
            "executes the operation or has exited. A matrix instruction needs all 32 lanes.",
            "At a barrier with a thread count, just so many threads arrive in each phase, no warp arrives twice in one "
            "phase, and no thread waits for ever.",
            "An mbarrier is set up before its use. Each phase that is waited for gets the arrivals that it counts and "
            "the bytes that it expects, none gets an arrival that is meant for the next, and no wait can miss its "
            "phase. Every thread of a grid comes to each `grid.sync()`, and `setmaxnreg` gets the registers that it "
            "asks for.",
        ),
        "move the barrier out of the branch or loop that only some threads take, and guard the accesses instead.",
    ),
    "init": Explanation(
        "No undefined value is stored to global memory, or decides an address, a branch or a guard.",
        (
            "Shared, local and `out` memory is undefined until it is written. So is a register that no executed "
            "instruction has set, and a value taken from an absent lane. Merely holding such a value is no fault. A "
            "select hands on only the operand that it picks, and a defined predicate can settle an `and` or an `or`, "
            "whereas a product with zero is still undefined.",
        ),
        "have the threads past the end of the data fill their cells of a shared tile with a neutral value.",
    ),
    "termination": Explanation(
        "Every loop ends.",
        (
            "A witness is a launch in which a thread comes back to a state that it has been in before.",
            "For a loop that waits for a lock, a flag or an mbarrier, every thread that has started is taken to go on "
            "running, and the report says so. A block that is waited for must be sure to have started.",
        ),
        "look for a 32-bit counter that wraps before it reaches its bound, and for a step that can be 0.",
    ),
    "hazard": Explanation(
        "Every result is waited for before its use, and no operand is overwritten while it is in flight.",
        (
            "It is reported for kernels that bring their own schedule: cubins, and `(schedule manual)`. A "
            "witness is a path on which the simulator's model of the scoreboards and stalls fails.",
        ),
        "add the wait or the cycles that the finding names, or leave them to the scheduler.",
    ),
    "assertion": Explanation(
        "No thread reaches a trap or a failed `assert`.",
        ("It is reported only for kernels that have one.",),
        "state in the contract what rules the case out, with `requires` for sizes and `values` for indices.",
    ),
}

NOTICES = {
    "weakened": Explanation(
        "The contract promises less than it did in the baseline.",
        (
            "Narrowing a contract turns a report green without mending the kernel, so `--baseline` reports it first. "
            "For `requires`, the finding gives the smallest sizes that were covered and no longer are.",
        ),
        "make sure that no caller relies on what was dropped.",
    ),
    "changed": Explanation(
        "The contract or an assumption differs from the baseline's, and certify cannot rank the two.",
        ("Another grid, shape, formula or target is a different claim, which may be a weaker one.",),
        "read the old text beside the new.",
    ),
    "unchecked": Explanation(
        "No contract names this kernel, so nothing is known about it.",
        ("The verdicts on the other kernels of its file, and the exit status, do not cover it.",),
        "draft its contract with `certify init FILE --kernel NAME -o -`.",
    ),
    "warning": Explanation(
        "The kernel relies on something that deserves a second look.",
        ("A warning changes no verdict.",),
    ),
    "input": Explanation(
        "A file could not be checked.",
        ("It is missing, malformed or ill-typed, or its contract is. The exit status is 2.",),
    ),
}

TOPICS = VERDICTS | PROPERTIES | NOTICES


def page() -> str:
    blocks = [
        "# Verdicts and properties",
        "`certify explain NAME` prints one section, and `certify explain --all` this page.",
    ]
    for title, topics in (("Verdicts", VERDICTS), ("Properties", PROPERTIES), ("Other findings", NOTICES)):
        blocks.append(f"## {title}")
        blocks += [f"### {name}\n\n{explanation.wrapped(120)}" for name, explanation in topics.items()]
    return "\n\n".join(blocks) + "\n"
