"""Draws pipelines in one block that are meant to be right: roles that hand tiles on through rings of stages."""

from dataclasses import dataclass

from support.pipelines import program as p
from support.pipelines.program import Cell

_STEPS = "steps"


@dataclass
class Role:
    """Some warps, whose threads `t` counts from 0."""

    warps: range
    barrier: int
    elects: bool
    signals: str
    """Who arrives at an mbarrier for it: `all`, one lane of each `warp`, or one of the `group`."""

    @property
    def count(self):
        return {"all": 32 * len(self.warps), "warp": len(self.warps), "group": 1}[self.signals]

    def sync(self):
        return p.SyncWarp() if len(self.warps) == 1 and self.elects else p.Sync(self.barrier, self.warps)

    def lead(self, *body):
        if not self.elects:
            return p.If("t == 0", list(body))
        return p.If("t < 32", [p.Elected(list(body))]) if self.warps[1:] else p.Elected(list(body))

    def arrive(self, barrier):
        arrival = p.Arrive(barrier)
        if self.signals == "warp":
            return [p.SyncWarp(), p.Elected([arrival]) if self.elects else p.If("lane == 0", [arrival])]
        return [arrival] if self.signals == "all" else [self.sync(), self.lead(arrival)]


@dataclass
class Ring:
    name: str
    stages: int
    width: int
    parts: list
    """For each tile of a stage, what it holds: inputs that are added up, each with whether it is mirrored."""
    first_lap: str
    """Its writer's waits are skipped by a `test`, pass by a `flipped` parity, or find arrivals made `beforehand`."""
    lag: int
    """By so many steps its readers release a stage late."""
    tail: bool
    """Its writer waits until the last stages are released."""
    writers: int = 0
    readers: int = 0

    @property
    def stage(self):
        return f"stage_{self.name}"

    @property
    def phase(self):
        return f"phase_{self.name}"

    def full(self, stage=None):
        return Cell(f"full_{self.name}", stage or self.stage)

    def empty(self, stage=None):
        return Cell(f"empty_{self.name}", stage or self.stage)

    def tile(self, part, column="0", stage=None):
        start = f"{stage or self.stage} * {len(self.parts) * self.width}" + f" + {part * self.width}" * bool(part)
        return Cell(f"ring_{self.name}", start if column == "0" else f"{start} + {column}")

    def acquire(self):
        wait = p.Wait(self.empty(), self.phase if self.first_lap == "beforehand" else f"{self.phase} ^ 1")
        return p.If(f"s >= {self.stages}", [wait]) if self.first_lap == "test" else wait

    def drain(self):
        parity = f"k // {self.stages} & 1" + " ^ 1" * (self.first_lap != "beforehand")
        wait = p.Wait(self.empty(f"k % {self.stages}"), parity)
        return [p.For("k", _STEPS, f"{_STEPS} + {self.stages}", [wait])] * self.tail

    def releases(self, arrive):
        """A reader's statements before its loop, in each step, and after the loop."""
        before = [p.For("k", "0", str(self.stages), arrive(self.empty("k")))] * (self.first_lap == "beforehand")
        if not self.lag:
            return before, arrive(self.empty()), []
        late = p.If("s >= 1", arrive(self.empty(f"(s + {self.stages - 1}) % {self.stages}")))
        return before, [late], arrive(self.empty(f"({_STEPS} - 1) % {self.stages}")) if self.tail else []


class _Drawing:
    def __init__(self, random):
        self.random, self.arrays, self.formulas, self.rings, self.roles = random, {}, [], [], []
        self.width = self.pick({32: 8, 64: 8, 128: 1})
        self.inputs = [f"x{i}" for i in range(self.pick({1: 3, 2: 2}))]
        self.arrays |= {name: p.Array("in", "f32", (_STEPS, self.width)) for name in self.inputs}
        self.bulk_style = self.pick({"joined": 5, "joined after": 1, "joined each": 1, "apart": 2, "apart each": 1})
        self.warps = 0

    def pick(self, weights):
        return self.random.choices(list(weights), list(weights.values()))[0]

    def chance(self, share):
        return self.random.random() < share

    def role(self, warps=None):
        warps = range(self.warps, self.warps + (warps or self.width // 32))
        self.warps = warps.stop
        return Role(warps, warps.start + 1, self.chance(0.3), self.pick({"all": 2, "warp": 2, "group": 1}))

    def ring(self, parts):
        stages = self.pick({1: 1, 2: 3, 3: 1} if self.rings else {1: 2, 2: 4, 3: 3, 4: 3})
        first_lap, lag = self.pick({"test": 2, "flipped": 2, "beforehand": 1}), int(stages > 1 and self.chance(0.25))
        ring = Ring("ab"[len(self.rings)], stages, self.width, parts, first_lap, lag, self.chance(0.15))
        self.rings.append(ring)
        self.arrays[f"ring_{ring.name}"] = p.Array("shared", "f32", (stages, len(parts), self.width))
        return ring

    def loop(self, rings, body):
        """Over the steps, with the stage and the parity of each ring."""
        before, top, bottom, counters = [], [], [], self.chance(0.45)
        for ring in rings:
            stage, phase, stages = ring.stage, ring.phase, ring.stages
            if counters:
                wrap = p.If(f"{stage} == {stages}", [p.Let(stage, "0"), p.Let(phase, f"{phase} ^ 1")])
                before += [p.Let(stage, "0"), p.Let(phase, "0")]
                bottom += [p.Let(stage, f"{stage} + 1"), wrap]
            else:
                top += [p.Let(stage, f"s % {stages}"), p.Let(phase, f"s // {stages} & 1")]
        return [*before, p.For("s", "0", _STEPS, top + body + bottom)]

    def proxy_fence(self):
        return p.ProxyFence(self.pick({"shared::cta": 3, "": 1}))

    def output(self, terms, summed=False):
        name, width = f"y{len(self.formulas)}", self.width
        self.arrays[name] = p.Array("out", "f32", (width,) if summed else (_STEPS, width))
        text = " + ".join(f"{x}[s, {f'{width - 1} - t' if mirrored else 't'}]" for x, mirrored in terms)

        def cells(index, steps):
            rows, t = range(steps) if summed else [index // width], index % width
            return [(x, s * width + (width - 1 - t if mirrored else t)) for s in rows for x, mirrored in terms]

        text = f"{name}[t] = sum(s, steps, {text})" if summed else f"{name}[s, t] = {text}"
        self.formulas.append(p.Formula(name, text, cells))
        return name

    def bulk_loads(self, ring, step="s", stage=None):
        full, size, style = ring.full(stage), 4 * self.width, self.bulk_style
        loads = [
            p.BulkLoad(ring.tile(part, stage=stage), Cell(x, f"({step}) * {self.width}"), self.width, full)
            for part, x in enumerate(self.inputs)
        ]
        ring.writers, total = len(loads) if style == "joined each" else 1, size * len(loads)
        return {
            "joined": [p.Arrive(full, total), *loads],
            "joined after": [*loads, p.Arrive(full, total)],
            "joined each": [s for load in loads for s in (p.Arrive(full, size), load)],
            "apart": [p.Expect(full, total), *loads, p.Arrive(full)],
            "apart each": [*(s for load in loads for s in (p.Expect(full, size), load)), p.Arrive(full)],
        }[style]

    def bulk_producer(self, ring):
        role = self.role(1)
        if self.chance(0.7):
            body = [role.lead(*self.loop([ring], [ring.acquire(), *self.bulk_loads(ring)]), *ring.drain())]
        else:  # The lanes must meet, or the leader could lap the others' waits.
            step = [ring.acquire(), *[p.SyncWarp()] * (not role.elects), role.lead(*self.bulk_loads(ring))]
            body = self.loop([ring], step) + ring.drain()
        self.roles.append((role, body))

    def plain_producer(self, ring, fenced):
        role, loads, stores = self.role(self.pick({1: 1, None: 1})), [], []
        for part, x in enumerate(self.inputs):
            for first in range(0, self.width, 32 * len(role.warps)):
                name, column = f"v{len(loads)}", f"t + {first}" if first else "t"
                loads.append(p.Load(name, Cell(x, f"s * {self.width} + {column}")))
                stores.append(p.Store(ring.tile(part, column), name))
        step = [*loads, ring.acquire()] if self.chance(0.5) else [ring.acquire(), *loads]
        step += [*stores, *[self.proxy_fence()] * fenced, *role.arrive(ring.full())]
        ring.writers = role.count
        self.roles.append((role, self.loop([ring], step) + ring.drain()))

    def read(self, ring, parts):
        """Statements that wait for a stage and leave the sum of its parts in `v`, and what that is."""
        mirrors = self.chance(0.4)
        column, names = f"{self.width - 1} - t" if mirrors else "t", ("u", "w") if parts[1:] else ("v",)
        loads = [p.Load(name, ring.tile(part, column)) for name, part in zip(names, parts, strict=True)]
        terms = [(x, mirrored != mirrors) for part in parts for x, mirrored in ring.parts[part]]
        return [p.Wait(ring.full(), ring.phase), *loads, *[p.Sum("v", names)] * len(parts[1:])], terms

    def send(self, role, source, terms, *then):
        """Hands what the role has stored at `source` to a bulk store."""
        store = [p.BulkStore(Cell(self.output(terms), f"s * {self.width}"), source, self.width), p.Commit(), *then]
        if self.chance(0.75):
            return [self.proxy_fence(), role.sync(), role.lead(*store)]
        return [role.sync(), role.lead(self.proxy_fence(), *store)]

    def results(self, role, terms):
        """How `v` leaves: statements before the loop, in each step, and after the loop."""
        way = self.pick({"sum": 3, "store": 3, "staged": 3})
        if way == "sum":
            store = p.Store(Cell(self.output(terms, summed=True), "t"), "total")
            return [p.Sum("total")], [p.Sum("total", ("total", "v"))], [store]
        if way == "store":
            return [], [p.Store(Cell(self.output(terms), f"s * {self.width} + t"), "v")], []
        slots, name, reads = self.pick({1: 1, 2: 2}), f"staging{role.barrier}", self.chance(0.8)
        self.arrays[name] = p.Array("shared", "f32", (slots, self.width))
        slot = f"s % {slots} * {self.width}"
        step = [role.lead(p.Drain(slots - 1, reads)), role.sync(), p.Store(Cell(name, f"{slot} + t"), "v")]
        return [], step + self.send(role, Cell(name, slot), terms), [role.lead(p.Drain(0, self.chance(0.5)))]

    def consumer(self, ring, parts):
        role = self.role()
        (read, terms), (early, release, late) = self.read(ring, parts), ring.releases(role.arrive)
        before, step, after = self.results(role, terms)
        ring.readers += role.count
        step = release + step if self.chance(0.5) else step + release
        self.roles.append((role, early + before + self.loop([ring], read + step) + late + after))

    def doubler(self, ring):
        """It works in place, and sends the stage itself out."""
        role, cell = self.role(), ring.tile(0, "t")
        early, release, late = ring.releases(lambda barrier: [p.Arrive(barrier)])
        step = [p.Wait(ring.full(), ring.phase), p.Load("v", cell), p.Sum("v", ("v", "v")), p.Store(cell, "v")]
        step += self.send(role, ring.tile(0), ring.parts[0] * 2, p.Drain(ring.lag), *release)
        ring.readers += 1
        first = [role.lead(*early)] if early else []
        self.roles.append((role, [*first, *self.loop([ring], step), role.lead(p.Drain(0), *late)]))

    def relay(self, source, fenced):
        role = self.role()
        (read, terms), (early, release, late) = self.read(source, range(len(self.inputs))), source.releases(role.arrive)
        ring = self.ring([terms])
        write = [ring.acquire(), p.Store(ring.tile(0, "t"), "v"), *[self.proxy_fence()] * fenced]
        write += role.arrive(ring.full())
        source.readers = ring.writers = role.count
        step = read + (release + write if self.chance(0.5) else write + release)
        self.roles.append((role, early + self.loop([source, ring], step) + late + ring.drain()))
        return ring

    def storer(self, ring):
        role, (early, release, late) = self.role(1), ring.releases(lambda barrier: [p.Arrive(barrier)])
        stores = [
            p.BulkStore(Cell(self.output(terms), f"s * {self.width}"), ring.tile(part), self.width)
            for part, terms in enumerate(ring.parts)
        ]
        step = [p.Wait(ring.full(), ring.phase), *stores, p.Commit(), p.Drain(ring.lag, self.chance(0.8)), *release]
        ring.readers += 1
        last = [p.Drain(0, self.chance(0.5))] * ring.lag
        self.roles.append((role, [role.lead(*early, *self.loop([ring], step), *last, *late)]))

    def specialised(self, family, ring):
        def produce():
            if self.chance(0.7):
                self.bulk_producer(ring)
            else:
                self.plain_producer(ring, fenced=family == "forwarder")

        if leads := self.chance(0.5):
            produce()
        parts = range(len(self.inputs))
        match family:
            case "one consumer":
                self.consumer(ring, parts)
            case "two consumers":
                self.consumer(ring, parts[:1])
                self.consumer(ring, parts[-1:])
            case "in place":
                self.doubler(ring)
            case "relay":
                self.consumer(self.relay(ring, fenced=False), [0])
            case "storer":
                self.storer(self.relay(ring, fenced=True))
            case "forwarder":
                self.storer(ring)
        if not leads:
            produce()

    def single(self, ring):
        """All warps do everything, and a prologue loads some steps ahead."""
        role, stages = self.role(), ring.stages
        role.barrier, ahead = 0, stages - self.chance(0.5)

        def fetch(step, stage):
            return p.If(f"{step} < {_STEPS}", [role.lead(*self.bulk_loads(ring, step, stage))])

        prologue = [fetch(str(k), str(k)) for k in range(ahead)]
        if ahead and self.chance(0.3):
            prologue = [p.For("k", "0", str(ahead), [fetch("k", "k")])]
        read, terms = self.read(ring, range(len(self.inputs)))
        before, step, after = self.results(role, terms)
        refill = [role.sync(), fetch(f"s + {ahead}", ring.stage if ahead == stages else f"(s + {ahead}) % {stages}")]
        step = refill + read + step if ahead < stages else read + refill + step
        self.roles.append((role, prologue + before + self.loop([ring], step) + after))

    def body(self):
        counts = {ring.full().array: (ring.stages, ring.writers) for ring in self.rings}
        counts |= {ring.empty().array: (ring.stages, ring.readers) for ring in self.rings if ring.readers}
        self.arrays |= {name: p.Array("shared", "mbarrier", (stages,)) for name, (stages, _) in counts.items()}
        if self.chance(0.3):
            setups = [p.For("k", "0", str(n), [p.Setup(Cell(name, "k"), count)]) for name, (n, count) in counts.items()]
        else:
            setups = [p.Setup(Cell(name, str(k)), count) for name, (n, count) in counts.items() for k in range(n)]
        setups += [self.proxy_fence()] * self.chance(0.5)
        roles, everyone = [], p.Sync(0, range(self.warps))
        for role, body in reversed(self.roles):
            body = [p.Let("t", f"tid - {32 * role.warps.start}" if role.warps.start else "tid"), *body]
            test = f"warp < {role.warps.stop}" if role.elects else f"tid < {32 * role.warps.stop}"
            roles = [p.If(test, body, roles)] if roles else body
        ends = [p.Invalidate(Cell(name, str(k))) for name, (n, _) in counts.items() for k in range(n)]
        closing = [everyone, p.If("tid == 0", ends)] if self.chance(0.1 if self.roles[1:] else 0.5) else []
        return [p.If("tid == 0", setups), everyone, *roles, *closing]


FAMILIES = {
    "one consumer": 6,
    "two consumers": 3,
    "single role": 4,
    "relay": 2,
    "storer": 2,
    "forwarder": 1,
    "in place": 1,
}


def draw(random, family):
    drawing = _Drawing(random)
    if family == "in place":
        for name in drawing.inputs[1:]:
            del drawing.arrays[name], drawing.inputs[1]
    ring = drawing.ring([[(x, False)] for x in drawing.inputs])
    if family == "single role":
        drawing.single(ring)
    else:
        drawing.specialised(family, ring)
    body, sizes = drawing.body(), range(1, 3 * max(ring.stages for ring in drawing.rings) + 3)
    return p.Program(family, drawing.warps, drawing.arrays, body, tuple(sizes), formulas=tuple(drawing.formulas))
