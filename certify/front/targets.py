"""Chooses the target that a kernel is proved for, from what the user, the contract and the file say."""

from __future__ import annotations

from dataclasses import replace

from certify.diagnostics.errors import InputError
from certify.spec.features import features
from certify.spec.ir import Kernel
from certify.spec.records import record
from certify.spec.span import NOWHERE, Span
from certify.spec.targets import DEFAULT_TARGET, TARGETS, target


def checked_target(name: str, span: Span = NOWHERE) -> str:
    if name not in TARGETS:
        plain = ", ".join(known.name for known in TARGETS.values() if not known.suffix)
        raise InputError(f"`{name}` is not a known target", span, f"the targets are {plain}, with their a and f forms")
    return name


@record
class Wish:
    arch: str | None = None
    """What the user asked for."""
    card: str | None = None
    """The GPU that the kernel is about to run on."""

    def choose(self, own: str | None) -> str:
        """`own` is the contract's target, or failing that the file's. It may be a special form of the card's."""
        if self.arch or not self.card:
            return self.arch or own or DEFAULT_TARGET
        return own if own and target(own).capability == target(self.card).capability else self.card


OWN = Wish()
"""For whatever the contract or the file names."""


def with_target(kernel: Kernel, wish: Wish) -> Kernel:
    """Of a kernel that is yet to be emitted."""
    chosen = wish.choose(kernel.target)
    for feature in features(kernel):
        if not feature.is_in(target(chosen)):
            how = f"add `(target {feature.least.name})`" if chosen == kernel.target and not wish.arch else ""
            hint = ": ".join(filter(None, (feature.needs, how)))
            raise InputError(f"{feature.name} is not available on {chosen}", feature.span, hint)
    return replace(kernel, target=chosen)


def require_runnable(written: str, chosen: str, span: Span) -> None:
    if not target(written).runs_on(target(chosen).capability):
        hint = f"compile it for {chosen}, or leave --arch and the contract's `arch` out"
        raise InputError(f"this PTX is written for {written}, and {chosen} cannot run it", span, hint)
