"""Draws programs that are meant to be right, whose blocks hand data on through a ticket, a flag or a lock."""

from support.pipelines import program as p
from support.pipelines.program import Cell

FAMILIES = {"last block": 1.2, "flags": 0.7, "semaphore": 0.6, "lock": 1}


class _Drawing:
    def __init__(self, random):
        self.random, self.warps = random, random.choice((1, 2, 2))
        self.width, self.sync = 32 * self.warps, p.Sync(0, range(self.warps))
        self.fence = random.choice(("sc", "sc", "acq_rel", "", ""))
        """With none, the accesses themselves release and acquire."""
        self.everyone_fences = self.fence == "sc" and random.random() < 0.4
        self.mine = f"block * {self.width} + tid"
        self.arrays = {"x": p.Array("in", "f32", ("blocks", self.width))}

    def order(self, wanted, volatile=False):
        return wanted if not self.fence else "volatile" if volatile and self.random.random() < 0.4 else "relaxed"

    def fences(self, by_everyone):
        return [p.Fence(self.fence)] if self.fence and by_everyone == self.everyone_fences else []

    def release(self, *body):
        return [*self.fences(True), self.sync, p.If("tid == 0", [*self.fences(False), *body])]

    def acquire(self, spin):
        if isinstance(spin, p.Poll) and self.random.random() < 0.3:
            return [spin, *self.fences(self.everyone_fences)]
        return [p.If("tid == 0", [spin, *self.fences(False)]), self.sync, *self.fences(True)]

    def publish(self, cell, value):
        if self.random.random() < 0.5:
            return p.Atomic("old", "exch", cell, value, self.order("release"))
        return p.Publish(cell, value, self.order("release", volatile=True))

    def total(self, kind):
        width = self.width
        self.arrays["y"] = p.Array(kind, "f32", (width,))
        text = "y[t] = sum(b, blocks, x[b, t])"
        return p.Formula("y", text, lambda t, blocks: [("x", b * width + t) for b in range(blocks)])

    def last_block(self):
        self.arrays |= {
            "partial": p.Array("out", "f32", ("blocks", self.width)),
            "tickets": p.Array("zeroed", "i32", (1,)),
            "drawn": p.Array("shared", "i32", (1,)),
        }
        kind, operand = self.random.choice((("add", "1"), ("add", "1"), ("inc", "blocks")))
        draw = p.Atomic("ticket", kind, Cell("tickets"), operand, self.order("acq_rel"))
        add = [p.Load("v", Cell("partial", f"k * {self.width} + tid")), p.Sum("total", ("total", "v"))]
        last = [*self.fences(True), p.Sum("total"), p.For("k", "0", "blocks", add), p.Store(Cell("y", "tid"), "total")]
        last += [p.If("tid == 0", [p.Store(Cell("tickets"), "0")])] * (self.random.random() < 0.4)
        body = [p.Store(Cell("partial", self.mine), "v")]
        body += self.release(draw, *self.fences(False), p.Store(Cell("drawn"), "ticket"))
        body += [self.sync, p.Load("place", Cell("drawn")), p.If("place == blocks - 1", last)]
        return body, self.total("out")

    def flags(self):
        width = self.width
        self.arrays |= {"y": p.Array("out", "f32", ("blocks", width)), "flags": p.Array("zeroed", "i32", ("blocks",))}
        take = self.acquire(p.Poll(Cell("flags", "block - 1"), "1", self.order("acquire", volatile=True)))
        take += [p.Load("u", Cell("y", f"{self.mine} - {width}")), p.Sum("v", ("u", "v"))]
        body = [p.If("block > 0", take), p.Store(Cell("y", self.mine), "v")]
        body += self.release(self.publish(Cell("flags", "block"), "1"))
        text = "y[b, t] = sum(k, b + 1, x[k, t])"
        return body, p.Formula("y", text, lambda cell, _: [("x", i) for i in range(cell % width, cell + 1, width)])

    def exclusive(self, enter, leaving):
        self.arrays["turn"] = p.Array("zeroed", "i32", (1,))
        add = [p.Load("u", Cell("y", "tid")), p.Sum("u", ("u", "v")), p.Store(Cell("y", "tid"), "u")]
        return self.acquire(enter) + add + self.release(self.publish(Cell("turn"), leaving)), self.total("zeroed")

    def semaphore(self):
        return self.exclusive(p.Poll(Cell("turn"), "block", self.order("acquire", volatile=True)), "block + 1")

    def lock(self):
        return self.exclusive(p.Lock(Cell("turn"), self.order("acquire")), "0")


def draw(random, family):
    drawing = _Drawing(random)
    body, formula = getattr(drawing, family.replace(" ", "_"))()
    launch = random.choice(("in_order", "cooperative")) if family in ("flags", "semaphore") else ""
    body = [p.Load("v", Cell("x", drawing.mine)), *body]
    return p.Program(family, drawing.warps, drawing.arrays, body, (1, 2, 3), "blocks", (formula,), launch)
