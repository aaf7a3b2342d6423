"""Takes an input through the loader, and a sample of its kernels through the emitters and the prover."""

import signal
import traceback
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

from certify.diagnostics.errors import InputError
from certify.emit.ptx import emit_ptx
from certify.emit.sass.compiler import compile_kernel
from certify.front.inputs import watching
from certify.front.loader import LoadOptions, load
from certify.prove.driver import prove
from certify.report.excerpts import draw_error, draw_findings
from fuzzing.inputs import build

HANG_SECONDS, PROOF_SECONDS = 10, 0.5
EMIT_EVERY, PROVE_EVERY = 20, 100


class Hang(BaseException):
    pass


@contextmanager
def _deadline():
    """Counts CPU time, so a busy machine makes no hang."""

    def expire(*_):
        raise Hang

    previous = signal.signal(signal.SIGPROF, expire)
    signal.setitimer(signal.ITIMER_PROF, HANG_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous)


def read(files):
    with watching(files):
        return load(Path(next(iter(files))), LoadOptions(Path("k.toml") if "k.toml" in files else None))


def stages(files, emit, proof):
    """The names of the stages that the input reaches."""
    try:
        kernels = read(files)
    except InputError as error:
        assert error.message and draw_error(error)
        return
    yield "accepted"
    for kernel in kernels:
        if emit:
            yield "emitted"
            for emitter in (emit_ptx, compile_kernel):
                with suppress(InputError):
                    emitter(kernel)
        if proof:
            yield "proved"
            with suppress(InputError):
                draw_findings(prove(kernel, PROOF_SECONDS))


def run(seeds, thorough=False):
    """Counts by form and stage, and the failures. `thorough` takes every kernel through every stage."""
    counts, failures = {}, []
    for seed in seeds:
        form, files = build(seed)
        tally = counts.setdefault(form, Counter())
        tally["inputs"] += 1
        try:
            with _deadline():
                for stage in stages(files, thorough or seed % EMIT_EVERY == 1, thorough or seed % PROVE_EVERY == 0):
                    tally[stage] += 1
        except (Exception, Hang) as error:
            frame = traceback.extract_tb(error.__traceback__)[-1 - isinstance(error, Hang)]
            kind = "hangs" if isinstance(error, Hang) else "crashes"
            tally[kind] += 1
            what = f"{type(error).__name__}: {str(error)[:100]}"
            failures.append({"seed": seed, "what": what, "where": f"{Path(frame.filename).name}:{frame.lineno}"})
    return counts, failures
