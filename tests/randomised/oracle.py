"""Judges a kernel by running every thread of every launch that its contract allows.

Sizes and index buffers are enumerated. Other buffers hold data, and get a few fillings.
"""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import permutations, product
from math import prod

from randomised.arithmetic import MURKY, UNDEFINED, exact, fit, instruction, operand
from randomised.floats import REAL, candidates, is_float, literal, same
from randomised.inputs import Data, Filling
from randomised.trees import clauses, places, words

MOST_TRIPS = 150
_ONE_PAIR = [("grid", 1), ("block", 2)]
"""A launch so small that it can be run on many fillings."""
_ATOMICS = {"Atomic.ADD": "+", "Atomic.MAX": "max", "Atomic.MIN": "min", "Atomic.OR": "|", "Atomic.EXCH": None}


@dataclass
class Truth:
    faults: dict = field(default_factory=dict)
    """For each property that fails, the first sizes at which it does."""
    complete: bool = True
    """No other property fails. It is false where a run was cut short, or another schedule could go differently."""
    staggered: bool = False
    """Threads meet at a barrier in different iterations, so unrolling puts them at different instructions."""
    defined: bool = True
    """No thread divided by zero, or was stopped for a reason that `faults` does not give."""
    unwritten: bool = False
    """`bijection` fails by more than a cell written twice."""
    indices: defaultdict = field(default_factory=lambda: defaultdict(list))
    """For each array, every index that was used, with the sizes and the thread."""


class Stuck(Exception):
    """What the thread does next cannot be told."""


@dataclass
class Array:
    kind: str
    element: str
    shape: list
    strides: list
    attributes: dict
    cells: dict = field(default_factory=dict)
    history: defaultdict = field(default_factory=lambda: defaultdict(list))

    def flat(self, index):
        if not all(0 <= i < extent for i, extent in zip(index, self.shape, strict=True)):
            raise IndexError
        return sum(i * stride for i, stride in zip(index, self.strides, strict=True))

    @cached_property
    def offsets(self):
        if "strides" in self.attributes:
            return {self.flat(index) for index in product(*map(range, self.shape))}
        return range(prod(self.shape))


def is_real(kernel):
    used, has_floats = words(tuple(clauses(kernel, "ensures"))), "f32" in words(kernel)
    return REAL in used or (has_floats and bool(used & {"sum", "maximum"}))


def _fillings(kernel):
    used = words(kernel)
    if "f32" in used and not used & {"sum", "maximum"} and clauses(kernel, "grid", "block") == _ONE_PAIR:
        return [Filling("edges" if seed % 4 else "plain", seed) for seed in range(32)]
    return [Filling("plain"), Filling("low")] if "maximum" in used and "exp" not in used else [Filling("plain")]


def examine(kernel, only=None, fillings=None, backwards=False):
    """`only` are the sizes of one launch to run, in place of them all. `backwards` is another schedule."""
    truth, real = Truth(), is_real(kernel)
    (requires,) = clauses(kernel, "requires")
    names = [name for clause in clauses(kernel, "scalar") for name in clause[2:]]
    ranges = [range(low, high + 1) for _, low, _, high in requires[1 : 1 + len(names)]]
    fillings, data = fillings or _fillings(kernel), {}
    for sizes in [only] if only else (dict(zip(names, values, strict=True)) for values in product(*ranges)):
        if not all(exact(condition, sizes) for condition in requires[1:]):
            continue
        pending = list(fillings)
        for filling in pending:
            for contents in _inputs(_arrays(kernel, sizes, "in", "inout"), real, filling, data):
                launch = Launch(kernel, sizes, contents, truth, real)
                launch.run(-1 if backwards else 1)
                if launch.suspects and not filling.raised and "ensures" not in truth.faults:
                    pending += [replace(filling, raised=frozenset([v])) for v in sorted(launch.suspects)[:3]]
    return truth


def _arrays(kernel, sizes, *kinds):
    arrays = {}
    for kind, name, (element, *extents), *rest in clauses(kernel, *kinds):
        shape, attributes = (
            [exact(e, sizes) for e in extents],
            {a[0] if isinstance(a, tuple) else a: a[1:] for a in rest},
        )
        strides = attributes.get("strides") or [prod(shape[axis + 1 :]) for axis in range(len(shape))]
        arrays[name] = Array(kind, element, shape, [exact(stride, sizes) for stride in strides], attributes)
    return arrays


def _inputs(arrays, real, filling, data):
    """`data` keeps the cells drawn so far."""
    options = []
    for name, array in arrays.items():
        count = prod(array.shape)
        if "values" in array.attributes:
            values = range(*array.attributes["values"])
            lists = permutations(values, count) if "distinct" in array.attributes else product(values, repeat=count)
            options.append([dict(enumerate(cells)) for cells in lists])
        elif "zeroed" in array.attributes:
            options.append([dict.fromkeys(array.offsets, 0 if array.element == "i32" else literal(0, real))])
        else:
            cells = data.setdefault((name, filling), Data(name, array.element, real, filling))
            for _, index, text in (given for given in filling.given if given[0] == name):
                cells[array.flat(index)] = int(text) if array.element == "i32" else literal(float(text), real)
            options.append([cells])
    return (dict(zip(arrays, choice, strict=True)) for choice in product(*options))


class Launch:
    def __init__(self, kernel, sizes, contents, truth, real):
        self.real, self.suspects = real, set()
        self.kernel, self.sizes, self.contents, self.truth = kernel, sizes, contents, truth
        self.arrays = _arrays(kernel, sizes, "in", "inout", "out")
        self.finished = True

    def fault(self, name):
        self.truth.faults.setdefault(name, self.sizes)
        self.truth.complete &= name != "race"

    def run(self, order):
        grid, block = (
            [*(exact(extent, self.sizes) for extent in clauses(self.kernel, head)[0][1:]), 1, 1][:3]
            for head in ("grid", "block")
        )
        if min(*grid, *block) < 1:
            self.truth.complete = False
            return self.fault("launch")
        for place in list(product(*map(range, grid)))[::order]:
            self.arrays |= _arrays(self.kernel, self.sizes, "shared")
            threads = []
            for z, y, x in product(*map(range, block[::-1])):
                names = {**self.sizes, REAL: self.real, "laneid": len(threads) % 32}
                for name, triple in (("tid", (x, y, z)), ("ntid", block), ("ctaid", place), ("nctaid", grid)):
                    names[f"{name}.x"], names[f"{name}.y"], names[f"{name}.z"] = triple
                threads.append(Thread(self, place, len(threads), names))
            self._run_block(threads[::order])
        self.truth.complete &= self.finished
        if self.finished:
            self._check_outputs()

    def _run_block(self, threads):
        body = clauses(self.kernel, "program")[0][1:]
        live = {thread: thread.execute(body) for thread in threads}
        waiting, ready, stuck = {}, dict.fromkeys(threads), False
        while ready:
            for thread, reply in ready.items():
                try:
                    waiting[thread] = live[thread].send(reply)
                except StopIteration:
                    del live[thread]
                except Stuck:
                    stuck = True
            ready = {}
            for thread, (meeting, *_) in list(waiting.items()):
                if thread in waiting:
                    party = [other for other in live if thread.meets(other, meeting)]
                    if all(other in waiting and waiting[other][0] == meeting for other in party):
                        apart = len({tuple(other.iterations) for other in party}) > 1
                        self.truth.staggered |= apart and meeting[0].startswith("Barrier")
                        ready |= _meet(meeting[0], {other: waiting.pop(other)[1] for other in party})
        self.finished &= not live
        self.truth.defined &= not stuck or "assertion" in self.truth.faults
        if live and not stuck:
            self.fault("barrier")

    def _check_outputs(self):
        for array in self.arrays.values():
            if array.kind == "out":
                for index in product(*map(range, array.shape)):
                    writes = sum(access[0] != "load" for access in array.history[array.flat(index)])
                    wanted = self._is_written(array, index)
                    if (writes > 0) != wanted or (writes > 1 and "rewrite" not in array.attributes):
                        self.fault("bijection")
                        self.truth.unwritten |= (writes > 0) != wanted
        for _, (name, *place), *rest in clauses(self.kernel, "ensures"):
            formula, *where = (part for part in rest if part != REAL)
            extents = self._extents((name, *place), formula)
            for values in product(*map(range, extents.values())):
                names = self.sizes | dict(zip(extents, values, strict=True)) | {REAL: self.real}
                if all(exact(condition, names) for _, condition in where):
                    self._check_cell(name, place, formula, names)

    def _extents(self, cell, formula):
        """The range of each new name. Where the cell is computed, it is the longest axis that the name indexes."""
        if is_plain(cell[1:]):
            return dict(zip(cell[1:], self.arrays[cell[0]].shape, strict=True))
        extents = dict.fromkeys(sorted(words(cell) & set("ijrt")), 0)
        for _, part in places((cell, formula)):
            if isinstance(part, tuple) and part[0] in self.arrays:
                for index, extent in zip(part[1:], self.arrays[part[0]].shape, strict=True):
                    if index in extents:
                        extents[index] = max(extents[index], extent)
        return extents

    def _is_written(self, array, index):
        variables, condition = array.attributes.get("written", ((), 1))
        return bool(exact(condition, self.sizes | dict(zip(variables, index, strict=False))))

    def _check_cell(self, name, place, formula, names):
        def cell(other, at):
            return self.contents[other][self.arrays[other].flat(at)]

        try:
            index = [exact(part, names, cell) for part in place]
            if not self._is_written(self.arrays[name], index):
                return None if is_plain(place) else self.fault("ensures")
            value, wanted = self.read(name, self.arrays[name].flat(index)), exact(formula, names, cell)
        except IndexError:
            return self.fault("ensures")
        if isinstance(value, str):
            self.truth.complete = False
        elif not is_float(value):
            if value != fit(wanted, "i32"):
                self.fault("ensures")
        elif not same(value, wanted if is_float(wanted) else literal(wanted, self.real), self.real):
            self.fault("ensures")
        elif self.real and value == wanted:
            self.suspects |= set(map(abs, candidates(value) ^ candidates(wanted)))

    def read(self, name, at):
        cells = self.arrays[name].cells
        return cells[at] if at in cells else self.contents[name][at] if name in self.contents else UNDEFINED


def is_plain(place):
    return all(part in ("i", "j", "r", "t") for part in place) and len(set(place)) == len(place)


def _meet(mnemonic, offers):
    """Gives each thread what all have offered, by lane. A barrier also makes their pasts common."""
    if "Barrier" in mnemonic:
        past = {}
        for thread in offers:
            thread.epoch += 1
            for other, epoch in [*thread.past.items(), (thread, thread.epoch)]:
                past[other] = max(epoch, past.get(other, 0))
        for thread in offers:
            thread.past = past
    by_lane = {thread.number % (1024 if mnemonic.startswith("Barrier") else 32): v for thread, v in offers.items()}
    return dict.fromkeys(offers, by_lane)


class Thread:
    def __init__(self, launch, block, number, names):
        self.launch, self.block, self.number, self.names = launch, block, number, names
        self.epoch, self.past = 0, {}
        self.trips = self.influences = 0
        self.iterations = []

    def meets(self, other, meeting):
        mnemonic, mask = meeting
        return mnemonic.startswith("Barrier") or (
            other.number // 32 == self.number // 32 and mask >> other.number % 32 & 1
        )

    def value(self, form):
        value, kind = operand(form, self.names)
        return fit(value, kind or "i32")

    def steer(self, form):
        value = self.value(form)
        if value == UNDEFINED:
            self.launch.fault("init")
        if isinstance(value, str):
            raise Stuck
        return value

    def execute(self, body):
        """Yields at each meeting, and returns the word by which the body was left, if any."""
        for statement in body:
            left = None
            match statement:
                case ("reg", *_) | ("Else", *_):
                    pass
                case ("Break" | "Continue" | "Exit" as left,):
                    pass
                case ("If", condition, *rest):
                    otherwise = rest[-1][1:] if rest and rest[-1][0] == "Else" else ()
                    left = yield from self.execute(rest if self.steer(condition) else otherwise)
                case ("For", (counter, start, end, step), *rest):
                    self.names[counter] = self.value(start)
                    test = (">" if isinstance(step, int) and step < 0 else "<", counter, end)
                    left = yield from self._loop(test, rest, [("MOV", counter, ("+", counter, step))])
                case ("While", condition, *rest):
                    left = yield from self._loop(condition, rest, ())
                case ("Loop", *rest):
                    left = yield from self._loop(1, rest, ())
                case ("Assert", condition):
                    if not self.steer(condition):
                        self.launch.fault("assertion")
                        raise Stuck
                case ("Load", target, address):
                    for register, at in self._locate(target, address):
                        self.names[register] = self._access("load", address[1], at, None)
                case ("Store", address, source):
                    for part, at in self._locate(source, address):
                        self._access("store", address[1], at, self.value(part))
                case (mnemonic, target, address, source) if mnemonic in _ATOMICS:
                    ((_, at),) = self._locate(source, address)
                    old = self._access(mnemonic, address[1], at, self.value(source))
                    self.launch.truth.complete &= target == "_" and mnemonic != "Atomic.EXCH"
                    if target != "_":
                        self.names[target], self.influences = old, self.influences + 1
                case (mnemonic, first, second, offset) if mnemonic.endswith(".RAW"):
                    self._narrow(mnemonic, first, second, offset)
                case (mnemonic, *rest) if mnemonic.startswith(("Barrier", "WarpBarrier", "Shuffle", "Vote")):
                    yield from self._collective(statement, mnemonic, rest)
                case (mnemonic, target, *rest):
                    try:
                        values = [self.value(part) for part in rest]
                        self.names[target] = fit(instruction(mnemonic, values, self.launch.real), "i32")
                    except ZeroDivisionError:
                        self.names[target] = -77  # Any value may come of it.
                        self.launch.truth.complete = self.launch.truth.defined = False
            if left:
                return left

    def _loop(self, condition, body, step):
        states = set()
        while self.steer(condition):
            state = (self.influences, *self.names.items())
            self.trips += 1
            if state in states:
                self.launch.fault("termination")
            if state in states or self.trips > MOST_TRIPS:
                raise Stuck
            states.add(state)
            self.iterations.append(len(states))
            left = yield from self.execute(body)
            self.iterations.pop()
            if left in ("Break", "Exit"):
                return left if left == "Exit" else None
            yield from self.execute(step)

    def _locate(self, registers, address):
        """Each register of an access with its cell, which is None if the access faults."""
        parts = registers[1:] if isinstance(registers, tuple) and registers[0] == "vec" else [registers]
        _, name, index = address
        first = self.steer(index)
        who = {special: self.names[special] for special in ("tid.x", "ctaid.x")}
        self.launch.truth.indices[name].append((first, self.launch.sizes | who))
        array = self.launch.arrays[name]
        inside = all(first + k in array.offsets for k in range(len(parts)))
        if not inside:
            self.launch.fault("bounds")
        if first % len(parts) or array.attributes.get("align", [256])[0] < 4 * len(parts):
            self.launch.fault("alignment")
        return [(part, first + k if inside and not first % len(parts) else None) for k, part in enumerate(parts)]

    def _narrow(self, mnemonic, first, second, offset):
        """An access to one or two of a cell's four bytes."""
        verb, width, _ = mnemonic.split(".")
        register, address = (first, second) if verb == "Load" else (second, first)
        ((_, at),) = self._locate(register, address)
        cells, start = divmod(offset * 8, 32)
        if start % int(width):
            self.launch.fault("alignment")
            raise Stuck
        if at is not None and cells:
            ((_, at),) = self._locate(register, ("at", address[1], at + cells))
        bits = (1 << int(width)) - 1 << start
        if verb == "Store":
            self._access("store", address[1], at, self.value(("<<", register, start)), bits)
        else:
            cell = self._access("load", address[1], at, None, bits)
            self.names[register] = cell if isinstance(cell, str) else fit(cell >> start, f"i{width}")

    def _access(self, kind, name, at, value, bits=-1):
        launch, array = self.launch, self.launch.arrays[name]
        if kind != "load" and array.kind != "shared":
            launch.truth.complete &= value != MURKY
            if value == UNDEFINED:
                launch.fault("init")
        if kind != "load" and array.kind == "in":
            launch.fault("bounds")
            at = None
        if at is None:
            launch.finished &= kind == "load"
            return MURKY
        old = launch.read(name, at)
        if array.kind == "in":
            return old
        for other_kind, other, epoch, other_value, other_bits in array.history[at]:
            if not bits & other_bits:
                continue
            if other is self or self.past.get(other, 0) > epoch or kind == other_kind == "load":
                continue
            if kind in _ATOMICS and other_kind in _ATOMICS:
                launch.truth.complete &= kind == other_kind
                continue
            if kind != other_kind or _differ(value, other_value, bits & other_bits):
                launch.fault("race")
            launch.truth.complete &= not (launch.real and is_float(value))  # Rounding may tell the two apart.
            launch.truth.complete &= not isinstance(value, str) and not isinstance(other_value, str)
        array.history[at].append((kind, self, self.epoch, value, bits))
        self.influences += kind == "load"
        if kind != "load":
            merged = "new" if bits == -1 else ("|", ("&", "old", ~bits), ("&", "new", bits))
            form = (_ATOMICS[kind], "old", "new") if _ATOMICS.get(kind) else merged
            array.cells[at] = operand(form, {"old": old, "new": value, REAL: launch.real})[0]
        return old

    def _collective(self, statement, mnemonic, parts):
        options = {part[0]: part[1] for part in parts if isinstance(part, tuple) and part[0] in ("mask", "width")}
        mask, lane = fit(self.steer(options.get("mask", -1)), "u32"), self.number % 32
        if not mask >> lane & 1:
            self.launch.fault("barrier")
            raise Stuck
        offer = self.value(parts[1]) if "." in mnemonic else None
        offers = yield (mnemonic, id(statement) if mnemonic.startswith("Barrier") else mask), offer
        if "." not in mnemonic:
            return
        self.influences += 1
        family, mode = mnemonic.split(".")
        if family == "Shuffle":
            amount, width = self.value(parts[2]), options.get("width", 32)
            result = (
                MURKY if isinstance(amount, str) else offers.get(_source(mode, lane, amount & 31, width), UNDEFINED)
            )
        elif any(isinstance(vote, str) for vote in offers.values()):
            result = MURKY
        else:
            ayes = [other for other, vote in offers.items() if vote]
            results = {"ANY": bool(ayes), "ALL": len(ayes) == len(offers), "UNI": len(ayes) in (0, len(offers))}
            results |= {"POPC": len(ayes), "BALLOT": fit(sum(1 << other for other in ayes), "i32")}
            result = results[mode]
        self.names[parts[0]] = result


def _differ(a, b, bits):
    if isinstance(a, str) or isinstance(b, str):
        return False
    return a != b and a == a if is_float(a) else bool((a ^ b) & bits)


def _source(mode, lane, amount, width):
    first = lane - lane % width
    if mode == "IDX":
        return first + amount % width
    if mode == "UP":
        return lane - amount if lane - amount >= first else lane
    source = lane + amount if mode == "DOWN" else lane ^ amount
    return source if source < first + width else lane
