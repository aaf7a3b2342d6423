"""The mistakes that people make in a pipeline. Any of them may turn out to be harmless.

Each is given a statement, and yields the lists of statements that could stand in its place. None parts the lanes of a
warp at a barrier, or uses a name before it is set.
"""

import re
from dataclasses import replace

from support.pipelines import program as p

_STRONG = (p.Atomic, p.Publish, p.Poll, p.Lock)
_SIGNALS = (p.Wait, p.Arrive, p.Expect)
_ORDERING = (*_SIGNALS, p.Sync, p.SyncWarp, p.ProxyFence, p.Commit, p.Drain, p.Fence, p.Publish, p.Poll, p.Lock)


def _only(s, kinds):
    """It is of these kinds, or is nothing but a guard around such statements."""
    if isinstance(s, p.If | p.Elected):
        return bool(s.body) and not getattr(s, "otherwise", ()) and all(_only(inner, kinds) for inner in s.body)
    return isinstance(s, kinds)


def _orders(s):
    return _only(s, _ORDERING) or (isinstance(s, p.Atomic) and s.kind == "exch")


def _missing(*kinds):
    def slip(s, program):
        if isinstance(s, kinds) and _orders(s):
            yield []

    return slip


def _parity(s, program):
    if isinstance(s, p.Wait):
        yield from ([replace(s, parity=parity)] for parity in (f"({s.parity}) ^ 1", f"({s.parity}) ^ 1", "0"))
    elif isinstance(s, p.Let) and s.name.startswith("phase"):
        yield [replace(s, value="1" if s.value == "0" else "s & 1")]


def _count(s, program):
    if isinstance(s, p.Setup):
        counts = {s.count + 1, s.count - 1, 2 * s.count, s.count // 2, 1, 32} - {0, s.count}
        yield from ([replace(s, count=count)] for count in sorted(counts))


def _bytes(s, program):
    if isinstance(s, p.Arrive | p.Expect) and s.bytes:
        yield from ([replace(s, bytes=size)] for size in (s.bytes // 2, s.bytes // 4, s.bytes * 2, s.bytes + 16))
    elif isinstance(s, p.BulkLoad | p.BulkStore):
        yield [replace(s, length=s.length // 2)]


def _stage(s, program):
    for field in ("barrier", "cell", "source"):
        cell = getattr(s, field, None)
        if cell and (found := re.search(r"stage_\w|\(s \+ \d\) % \d|s % \d", cell.index)):
            for stage in ("0", f"({found[0]} + 1) % {program.arrays[cell.array].shape[0]}"):
                yield [replace(s, **{field: cell._replace(index=cell.index.replace(found[0], stage))})]


def _trips(s, program):
    if isinstance(s, p.For):
        yield from ([replace(s, stop=f"{s.stop} {sign} 1")] for sign in "+-")
        yield [replace(s, start=f"{s.start} + 1")]


def _bound(s, program):
    if isinstance(s, p.If) and not re.match(r"(t|tid|lane|warp) ", s.test):
        yield from ([replace(s, test=f"{s.test} {sign} 1")] for sign in "+-")


def _lag(s, program):
    if isinstance(s, p.Drain):
        yield from ([replace(s, pending=pending)] for pending in (s.pending + 1, s.pending - 1) if pending >= 0)
    elif isinstance(s, p.Arrive) and s.barrier.array.startswith("empty"):
        stages = program.arrays[s.barrier.array].shape[0]
        yield [replace(s, barrier=s.barrier._replace(index=f"({s.barrier.index} + {stages - 1}) % {stages}"))]


def _narrow(s, program):
    if isinstance(s, p.Let) and re.match(r"s (%|//)", s.value):
        yield [replace(s, value=f"(s & 15){s.value[1:]}")]


def _guard(s, program):
    if isinstance(s, p.If | p.Elected) and _only(s, (*_SIGNALS, p.BulkLoad, p.Drain)):
        yield s.body
    elif isinstance(s, p.Wait | p.Arrive | p.ProxyFence):
        yield [p.If("lane == 0", [s])]


def _twice(s, program):
    if isinstance(s, (*_SIGNALS, p.Commit)):
        yield [s, s]


def _weaker(s, program):
    if isinstance(s, p.ProxyFence):
        yield from ([p.ProxyFence("global")], [p.Fence("acq_rel", "cta")])
    elif isinstance(s, p.Sync):
        yield [p.SyncWarp()]
    if isinstance(s, (*_STRONG, p.Fence)) and s.order != "volatile":
        yield [replace(s, scope="cta")]
    if isinstance(s, _STRONG):
        orders = {"acq_rel": ("acquire", "release", "relaxed"), "acquire": ("relaxed",), "release": ("relaxed",)}
        yield from ([replace(s, order=order)] for order in orders.get(s.order, ()))
    if isinstance(s, p.Publish):
        yield [p.Store(s.cell, s.value)]


_EDITS = {
    "a missing wait": (_missing(p.Wait, p.Drain, p.Poll, p.Lock), 3),
    "a missing arrival": (_missing(p.Arrive, p.Expect, p.Commit, p.Publish, p.Atomic), 2),
    "a missing barrier": (_missing(p.Sync, p.SyncWarp), 4),
    "a missing fence": (_missing(p.ProxyFence, p.Fence), 4),
    "a wrong parity": (_parity, 3),
    "a wrong count": (_count, 2),
    "wrong bytes": (_bytes, 2),
    "a wrong stage": (_stage, 2),
    "a wrong trip count": (_trips, 2),
    "a test that is off by one": (_bound, 2),
    "a wrong lag": (_lag, 2),
    "a counter of four bits": (_narrow, 1),
    "a wrong guard": (_guard, 2),
    "a repeated statement": (_twice, 1),
    "a weaker order": (_weaker, 3),
}
_MOVED, _UNORDERED = "a misplaced statement", "blocks that may start in any order"


def _moves(body, position):
    """Where a statement that orders could go instead."""
    for goal in range(max(position - 3, 0), min(position + 4, len(body))) if _orders(body[position]) else ():
        if goal != position and not any(isinstance(s, p.Let) for s in body[goal:position]):
            yield goal


def slip(random, program):
    """Makes one mistake. It changes the program's lists in place."""
    weights = {name: weight for name, (_, weight) in _EDITS.items()} | {_MOVED: 8, _UNORDERED: 2}
    places = list(p.places(program.body))
    while True:
        (name,) = random.choices(list(weights), list(weights.values()))
        if name == _UNORDERED:
            if program.launch:
                return replace(program, launch="", slips=(*program.slips, name))
        elif name == _MOVED:
            if options := [(body, at, goal) for body, at in places for goal in _moves(body, at)]:
                body, at, goal = random.choice(options)
                body.insert(goal, s := body.pop(at))
                break
        elif options := [(body, at, new) for body, at in places for new in _EDITS[name][0](body[at], program)]:
            body, at, new = random.choice(options)
            s, body[at : at + 1] = body[at], new
            break
    sizes = program.sizes + (17, 20) * (name == "a counter of four bits")
    return replace(program, sizes=sizes, slips=(*program.slips, f"{name} ({type(s).__name__})"))
