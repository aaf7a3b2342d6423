"""Tracks what each register holds at each point of a program, which is how numbered registers get their types."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from certify.diagnostics.errors import InputError
from certify.front.sm86.syntax import Kind, Named, Symbol
from certify.spec.ir import Reg
from certify.spec.records import record
from certify.spec.types import PRED

_NUMBERED = re.compile(r"([RP])([0-9]{1,9})", re.IGNORECASE)
_COUNTS = {"R": 255, "P": 7}


@record
class _Held:
    reg: Reg
    kind: Kind
    since: int = field(compare=False)
    """The number of the oldest write whose value this may be."""


@record
class _Spoilt:
    reason: str
    hint: str
    since: int = field(compare=False)


State = dict[str, _Held | _Spoilt]
"""By the name of a numbered register. One that nothing has written is absent."""


def is_numbered(text: str) -> bool:
    return bool(_NUMBERED.fullmatch(text))


def number_of(node: Symbol) -> tuple[str, int]:
    """The bank of a numbered register, R or P, and its place there."""
    bank, number = node.text[0].upper(), int(node.text[1:])
    if number >= _COUNTS[bank]:
        raise InputError(f"there is no {node.text}", node.span, f"they run from {bank}0 to {bank}{_COUNTS[bank] - 1}")
    return bank, number


@dataclass
class Registers:
    state: State | None = field(default_factory=dict)
    """None where no path leads."""
    named: set[str] = field(default_factory=set)
    """The declared names that have been written, for hints."""
    _writes: int = 0
    _written: set[Reg] = field(default_factory=set)
    _reads: list[tuple[Symbol, _Held]] = field(default_factory=list)
    _last: State = field(default_factory=dict)

    @property
    def current(self) -> State:
        """Text that no path reaches is checked as if it followed the text before it."""
        return self._last if self.state is None else self.state

    def snapshot(self) -> State | None:
        return None if self.state is None else dict(self.state)

    def leave(self) -> State | None:
        """Ends this path, and gives what it held."""
        state, self._last, self.state = self.state, dict(self.current), None
        return state

    def write_named(self, node: Named) -> None:
        self._written.update(node.regs)
        self.named.add(node.name.removeprefix("(slice").lstrip("( ").split()[0])

    def read_named(self, node: Named) -> None:
        if not self._written.issuperset(node.regs):
            what = f"part of `{node.name}`" if self._written.intersection(node.regs) else f"`{node.name}`"
            raise InputError(f"{what} is read before any write", node.span, "give it a value first")

    def write(self, node: Symbol, kind: Kind) -> Reg:
        bank, number = number_of(node)
        if (bank == "P") != (kind == PRED):
            hint = "predicates live in P0 to P6, and other values in R0 to R254"
            raise InputError(f"{bank}{number} cannot hold {kind}", node.span, hint)
        slots = tuple(range(number, number + (2 if kind.bits == 64 else 1)))
        if number % len(slots) or slots[-1] >= _COUNTS[bank]:
            message = f"a 64-bit value needs a register pair that starts at an even number up to 252, not R{number}"
            raise InputError(message, node.span, f"use R{(number - 1) & ~1}")
        reg, state = Reg(f"{bank}{number}", kind.bits, slots if bank == "R" else ()), self.current
        self._writes += 1
        old = state.get(reg.name)
        if isinstance(old, _Held) and len(old.reg.slots) == 2:
            pair = f"R{old.reg.slots[0]}:R{old.reg.slots[1]}"
            reason = f"is half of the pair {pair}, whose other half was overwritten on line {node.span.line}"
            state[f"R{number ^ 1}"] = _Spoilt(reason, f"keep other values out of {pair}", self._writes)
        state.update({f"{bank}{slot}": _Held(reg, kind, self._writes) for slot in slots})
        return reg

    def read(self, node: Symbol) -> tuple[Reg, Kind]:
        held = self._look_up(node, self.current)
        self._reads.append((node, held))
        return held.reg, held.kind

    def _look_up(self, node: Symbol, state: State) -> _Held:
        name = "{}{}".format(*number_of(node))
        held = state.get(name)
        if held is None:
            raise InputError(f"{name} is read before any write", node.span, "give it a value first")
        if isinstance(held, _Spoilt):
            raise InputError(f"{name} {held.reason}", node.span, held.hint)
        if held.reg.name != name:
            hint = f"name the pair as {held.reg.name}; `High` takes its high half"
            raise InputError(f"{name} is the high half of the pair {held.reg.name}:{name}", node.span, hint)
        return held

    def join(self, states: Iterable[State | None]) -> None:
        """Goes on from where these paths meet."""
        self.state = _merge(states)

    def enter_loop(self) -> tuple[int, int]:
        return self._writes, len(self._reads)

    def close_loop(self, entry: tuple[int, int], repeats: list[State | None], exits: list[State | None]) -> None:
        """What was taken to come from before the loop may come from its last iteration, and must agree with that."""
        (writes, reads), back = entry, _merge(repeats) or {}
        for node, held in self._reads[reads:]:
            if held.since <= writes and (name := held.reg.name) in back:
                self._look_up(node, {name: _either(held, back[name])})
        self.join(exits)
        if (after := self.state) is not None:
            self.join(
                [after, {name: v for name, v in back.items() if name not in after or after[name].since <= writes}]
            )


def _merge(states: Iterable[State | None]) -> State | None:
    reached = [state for state in states if state is not None]
    merged: State = {}
    for state in reached:
        for name, held in state.items():
            merged[name] = _either(merged[name], held) if name in merged else held
    return merged if reached else None


def _either(a: _Held | _Spoilt, b: _Held | _Spoilt) -> _Held | _Spoilt:
    if a is b:
        return a
    since = min(a.since, b.since)
    if isinstance(a, _Held) and isinstance(b, _Held) and a != b:
        reason = f"holds {a.kind} on one path to here and {b.kind} on another"
        return _Spoilt(reason, "use a register for each type", since)
    return replace(b if isinstance(b, _Spoilt) else a, since=since)
