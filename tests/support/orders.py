"""Small PTX kernels for sm_90a, for the simulator's tests of the model of order.

%t is the thread and %b the block. %p0 holds in thread 0, %p1 in thread 32, %p2 in the first warp, and %p3 in block 0.
%x, %y and %f point at the buffers, %s at `tile`, and %m at `bar`.
"""

from certify.machine.replay import replay
from certify.machine.scenario import Scenario
from support.ptx import read

_HEAD = """.version 8.7
.target sm_90a
.address_size 64
.visible .entry k({params}) {{
.reg .pred %p<9>; .reg .b16 %h<9>; .reg .b32 %r<20>, %t, %b, %s, %m; .reg .b64 %d<9>, %x, %y, %f, %gx, %gy;
.shared .align 1024 .b32 tile[{cells}]; .shared .align 8 .b64 bar[4];
mov.u32 %t, %tid.x; mov.u32 %b, %ctaid.x; mov.u32 %s, tile; mov.u32 %m, bar;
setp.eq.u32 %p0, %t, 0; setp.eq.u32 %p1, %t, 32; setp.lt.u32 %p2, %t, 32; setp.eq.u32 %p3, %b, 0;
"""
_BUFFERS = {"x": "in u32[1024]", "y": "inout u32[1024] zeroed", "f": "inout u32[4] zeroed"}
SYNC = "bar.sync 0;"
CLUSTER = "barrier.cluster.arrive; barrier.cluster.wait;"
PROXY = "fence.proxy.async;"


def kernel(body, block=64, grid=1, head="", cells=1024, **buffers):
    buffers, params, pointers = _BUFFERS | buffers, [], ""
    for name, spelling in buffers.items():
        if "tensormap" in spelling:
            params.append(f".param .align 64 .b8 {name}_[128]")
            pointers += f"mov.u64 %g{name}, {name}_; cvta.param.u64 %{name}, %g{name};"
        else:
            params.append(f".param .u64 {name}_")
            pointers += f"ld.param.u64 %{name}, [{name}_];"
    text = _HEAD.format(params=", ".join(params), cells=cells) + f"{pointers}\n{body}\nret;\n}}\n"
    lines = "\n".join(f'{name} = "{spelling}"' for name, spelling in buffers.items())
    return read(text, f"{head}\ngrid = {grid}\nblock = {block}\n[params]\n{lines}\n")[0]


def outcome(body, blocks=None, **options):
    return replay(kernel(body, **options), Scenario({}, blocks))


def verdict(body, **options):
    """The property of the first fault; or that of a doubt with a question mark; or nothing, if the run finished."""
    result = outcome(body, **options)
    assert result.faults or result.doubts or result.finished
    return next(iter([*(own.property for own in result.faults), *(f"{own.property}?" for own in result.doubts)]), "")


def story(body, **options):
    return outcome(body, **options).faults[0].finding.message


def when(predicate, body):
    opposite = predicate[1:] if predicate.startswith("!") else f"!{predicate}"
    return f"{{ @{opposite} bra SKIP{len(body)}; {body}\nSKIP{len(body)}: }}\n"


def init(count, at=0):
    return f"@%p0 mbarrier.init.shared.b64 [%m + {8 * at}], {count};\n"


def arrive(at=0, how=""):
    return f"mbarrier.arrive{how}.shared.b64 _, [%m + {8 * at}];\n"


def expect(size, at=0):
    return f"mbarrier.arrive.expect_tx.shared.b64 _, [%m + {8 * at}], {size};\n"


def wait(parity, at=0, how=""):
    return f"{{ AGAIN: mbarrier.try_wait.parity{how}.shared.b64 %p8, [%m + {8 * at}], {parity}; @!%p8 bra AGAIN; }}\n"


def fetch(size, to="%s", source="%x"):
    return f"cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [{to}], [{source}], {size}, [%m];\n"


def keep(source, space="shared"):
    """Loads a cell into the thread's own of `y`."""
    return f"ld.{space}.u32 %r1, [{source}]; {put('%r1')}"


def put(value):
    place = "mov.u32 %r2, %ntid.x; mad.lo.u32 %r2, %b, %r2, %t; mad.wide.u32 %d1, %r2, 4, %y;"
    return f"{place} st.global.u32 [%d1], {value};\n"
