"""The path that a real GPU takes, on host tensors that say they are on one, with a driver that launches nothing."""

from types import SimpleNamespace

import pytest

from certify.api.captured.captures import Capture
from certify.capture.patches import Patches
from certify.capture.recorder import Recorder
from certify.spec.captures import Extremes

pytestmark = pytest.mark.torch


@pytest.fixture
def captured(torch, tritons):
    from triton.runtime import driver

    from certify.capture import arrays, device, freshness, triton_launches, unseen

    def run(program, has_gaps=False):
        records = []
        with Patches() as patches:
            patches.set(torch.Tensor, "is_cuda", True)
            patches.set(arrays, "alignment", lambda _: 16)  # That of the host's allocations varies.
            patches.set(torch.cuda, "is_current_stream_capturing", lambda: False)
            patches.set(torch.cuda, "synchronize", lambda _: None)
            patches.set(torch.cuda, "current_stream", lambda _: SimpleNamespace(synchronize=lambda: None))
            patches.set(torch.cuda, "get_device_properties", lambda _: device.properties("sm_86"))
            patches.set(driver, "_active", triton_launches._Driver(Recorder(records.append, "sm_86")))
            triton_launches.capture(recorder := Recorder(records.append, None), patches)
            freshness.watch(patches)
            unseen.watch(recorder, patches)
            program()
            recorder.close()
        capture = Capture().add(records)
        assert bool(capture.gaps) == has_gaps
        return capture

    return run


def test_a_repeat_is_told_from_a_launch_that_differs_in_one_way(torch, tritons, captured):
    x, y = torch.ones(2, 4096).unbind()
    other = torch.ones(4096)
    calls = [
        (x[:1024], other[:1024], 1000),
        (x[:1024], other[:1024], 999),
        (x[:512], other[:1024], 1000),
        (x[:2048:2], other[:1024], 1000),
        (x[:1024], y[:1024], 1000),
        (x[:1024], y[64:1088], 1000),
        (x[:1024].view(torch.int32), other[:1024], 1000),
    ]
    capture = captured(lambda: [tritons.copy[(8,)](*call, 0, 128) for _ in range(3) for call in calls])
    assert len(capture.launches) == len(calls)


@pytest.mark.parametrize(
    ("make", "change", "state"),
    [
        ("empty", lambda x: None, "fresh"),
        ("empty", lambda x: x.fill_(1), ""),
        ("empty", lambda x: x.data.fill_(1), ""),
        ("zeros", lambda x: None, "zeroed"),
        ("zeros", lambda x: x.data.fill_(1), ""),
    ],
)
def test_a_state_holds_only_while_the_memory_is_unchanged(torch, tritons, captured, make, change, state):
    def program():
        for _ in range(5):
            change(x := getattr(torch, make)(1000, dtype=torch.int32))
            tritons.copied(x)

    assert [launch.arguments[0].state for launch in captured(program).launches] == [state]


def test_an_output_is_fresh_only_for_its_first_launch(torch, tritons, captured):
    def program():
        for step in range(4):
            y = tritons.copied(torch.ones(1000))
            if step == 3:
                tritons.copied(y)

    assert [launch.arguments[0].state for launch in captured(program).launches] == [""]


def test_the_indices_of_every_repeat_are_looked_at(torch, tritons, captured):
    def program():
        table, rows = torch.ones(50, 32), torch.tensor([1, 2, 3])
        for last in (3, 3, 3, 77, -100, 3):
            rows[2] = last
            tritons.gathered(table, rows)

    assert captured(program).contents == {(0, "rows"): Extremes(-100, 1, 77)}


def test_a_launch_that_goes_past_the_capture_is_a_gap(torch, tritons, captured):
    def program():
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("triton.compiler.CompiledKernel.run", lambda *_: None)
            tritons.copied(torch.ones(1000))

    (gap,) = captured(program, has_gaps=True).gaps
    assert "went past the capture" in gap.message
