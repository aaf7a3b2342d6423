"""Captures the launches of torch.compile with no GPU."""

from __future__ import annotations

from certify.capture.patches import Patches
from certify.capture.recorder import Recorder


def capture(recorder: Recorder, patches: Patches) -> None:
    pass
