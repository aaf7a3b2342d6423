"""torch.compile with no GPU."""

import pytest
from support.traces import messages, verdicts

from certify import check_call

pytestmark = [pytest.mark.torch, pytest.mark.filterwarnings("ignore::DeprecationWarning")]


def test_the_kernels_of_both_passes_are_captured_and_what_is_not_is_unknown(torch, tritons):
    """One test, since each process takes seconds to load the compiler."""

    def loss(x, wanted):
        assert x.is_cuda and not x.is_meta
        return torch.nn.functional.nll_loss(x * torch.arange(8, device="cuda"), wanted)

    def step(x, wanted):
        torch.compile(loss, fullgraph=True)(x, wanted).backward()

    report = check_call(step, torch.ones(4, 8, requires_grad=True), torch.arange(4))
    names = " ".join(kernel["name"] for kernel in report.kernels)
    assert report and "nll_loss_forward" in names and "nll_loss_backward" in names

    compiled = torch.compile(lambda x: tritons.copied(x, 1))
    for _ in range(2):  # What was compiled in one capture launches in the next too.
        assert verdicts(check_call(compiled, torch.ones(1000))) == ["refuted"]

    def broken(graph, inputs):
        raise ValueError("no such luck")

    report = check_call(torch.compile(lambda x: tritons.copied(x + 1), backend=broken), torch.ones(1000))
    assert verdicts(report) == ["proved", "unknown"] and "no such luck" in messages(report)

    report = check_call(torch.compile(lambda x: tritons.copied(x + 1)), torch.ones(1000), dynamic=True)
    assert verdicts(report) == ["proved", "unknown"] and "only for fixed sizes" in messages(report)
    assert torch._dynamo.device_interface.CudaInterface.get_device_properties is torch.cuda.get_device_properties
