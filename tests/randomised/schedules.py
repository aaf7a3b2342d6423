"""Random PTX whose results feed each other closely, so that ptxas's schedules show how little delay it leaves.

In a template, a capital is a new register and a small letter a recent one: `r` an integer, `l` a wide one, `f` a float,
`d` a double, `h` a pair of halves, `s` one half, and `p` a predicate. `{g}` and `{m}` are a fresh cell of global and of
shared memory, and `{a|b}` is one of its words.
"""

import random
import re

FAMILIES = {
    "integers": """
        {add|sub|mul.lo|mul.hi|min|max}.{s32|u32} {R}, {r}, {r}
        {and|or|xor}.b32 {R}, {r}, {r}
        {add|mul.lo|min}.s32 {R}, {r}, {3|-77|4096}
        mad.{lo|hi}.{s32|u32} {R}, {r}, {r}, {r}
        {shl.b32|shr.u32|shr.s32} {R}, {r}, {r}
        {shl.b32|shr.u32|shr.s32} {R}, {r}, {1|5|16}
        {abs.s32|neg.s32|not.b32|popc.b32|clz.b32|brev.b32} {R}, {r}
        {prmt.b32|shf.l.wrap.b32} {R}, {r}, {r}, {r}
        {div|rem}.{u32|s32} {R}, {r}, {7|1000}
        mov.u32 {R}, {%laneid|%ctaid.x|%ctaid.y|%ntid.x|%tid.y|0|12345}
    """,
    "wide": """
        mul.wide.{s32|u32} {L}, {r}, {r}
        mad.wide.{s32|u32} {L}, {r}, {r}, {l}
        {add.s64|sub.s64|mul.lo.s64|min.s64|xor.b64} {L}, {l}, {l}
        {shl.b64|shr.u64|shr.s64} {L}, {l}, {3|35}
        cvt.s64.s32 {L}, {r}
        mov.b64 ({R}, {R}), {l}
        mov.b64 {L}, ({r}, {r})
        setp.{lt|eq}.{s64|u64} {P}, {l}, {l}
    """,
    "floats": """
        {add|sub|mul}{|.rn|.rz}{|.ftz}{||.sat}.f32 {F}, {f}, {f}
        {add|mul}.f32 {F}, {f}, 0f40490FDB
        fma.rn.f32 {F}, {f}, {f}, {f}
        {min|max}.f32 {F}, {f}, {f}
        {abs|neg}.f32 {F}, {f}
        mov.b32 {F}, {r}
        mov.b32 {R}, {f}
    """,
    "functions": """
        {ex2|lg2|rcp|rsqrt|sqrt|sin|cos}.approx{|.ftz|.ftz}.f32 {F}, {f}
        tanh.approx.f32 {F}, {f}
        div.approx.ftz.f32 {F}, {f}, {f}
        {ex2|tanh}.approx.f16 {S}, {s}
        {div|rem}.u32 {R}, {r}, {r}
    """,
    "doubles": """
        {add|sub|mul}{|.rn|.rz}.f64 {D}, {d}, {d}
        fma.rn.f64 {D}, {d}, {d}, {d}
        {add|mul}.f64 {D}, {d}, 0d400921FB54442D18
        {abs|neg}.f64 {D}, {d}
        setp.{lt|geu}.f64 {P}, {d}, {d}
        selp.f64 {D}, {d}, {d}, {p}
        mov.b64 ({R}, {R}), {d}
        mov.b64 {D}, ({r}, {r})
    """,
    "halves": """
        {add|sub|mul}{|.rn}{||.ftz}{||.sat}.f16x2 {H}, {h}, {h}
        {add|sub|mul}.f16x2 {H}, {h}, {h}
        fma.rn{||.relu|.sat}.f16x2 {H}, {h}, {h}, {h}
        {min|max}.f16x2 {H}, {h}, {h}
        {abs|neg}.f16x2 {H}, {h}
        {add|sub|mul}.f16 {S}, {s}, {s}
        fma.rn.f16 {S}, {s}, {s}, {s}
        setp.{lt|ne}.f16 {P}, {s}, {s}
        mov.b32 ({S}, {S}), {h}
        mov.b32 {H}, ({s}, {s})
        mov.b32 {H}, {r}
        mov.b32 {H}, {0x3C003C00|0x40004200}
        mov.b32 {R}, {h}
        mov.b32 {F}, {h}
    """,
    "bfloats": """
        fma.rn{||.relu}.bf16x2 {H}, {h}, {h}, {h}
        fma.rn.bf16 {S}, {s}, {s}, {s}
        {min|max}.bf16x2 {H}, {h}, {h}
        {abs|neg}.bf16x2 {H}, {h}
        cvt.rn.bf16x2.f32 {H}, {f}, {f}
        cvt.rn.bf16.f32 {S}, {f}
        cvt.f32.bf16 {F}, {s}
    """,
    "conversions": """
        cvt.{rn|rz}.f32.{s32|u32} {F}, {r}
        cvt.{rzi|rni}.{s32|u32}.f32 {R}, {f}
        cvt.{rni|rmi|sat}.f32.f32 {F}, {f}
        cvt.f32.f16 {F}, {s}
        cvt.rn.f16.f32 {S}, {f}
        cvt.rn.f16x2.f32 {H}, {f}, {f}
        cvt.f64.f32 {D}, {f}
        cvt.rn.f32.f64 {F}, {d}
        cvt.rn.f64.s32 {D}, {r}
        cvt.rzi.s32.f64 {R}, {d}
        cvt.rn.f32.s64 {F}, {l}
        cvt.rzi.s64.f32 {L}, {f}
        cvt.rn.f16.s32 {S}, {r}
        cvt.rzi.s32.f16 {R}, {s}
        cvt.{s32.s8|u32.u16} {R}, {r}
    """,
    "predicates": """
        setp.{lt|eq|ge}.{s32|u32} {P}, {r}, {r}
        setp.{lt|neu}.f32 {P}, {f}, {f}
        setp.gt.{and|or}.s32 {P}, {r}, 5, {p}
        {and|or|xor}.pred {P}, {p}, {p}
        selp.b32 {R}, {r}, {r}, {p}
        selp.f32 {F}, {f}, {f}, {p}
        selp.b32 {H}, {h}, {h}, {p}
        @{p} add.s32 {r}, {r}, {r}
        @!{p} mul.f32 {f}, {f}, {f}
        @{p} sub.f16x2 {h}, {h}, {h}
        @{p} st.global.b32 [{g}], {v}
        @{p} ld.global.b32 {v}, [%in+64]
    """,
    "warps": """
        shfl.sync.{bfly|down|idx}.b32 {V}, {v}, {1|16}, 31, -1
        shfl.sync.idx.b32 {V}, {v}, {r}, 31, -1
        vote.sync.ballot.b32 {R}, {p}, -1
        vote.sync.{any|all}.pred {P}, {p}, -1
        bar.sync 0
        bar.red.popc.u32 {R}, 0, {p}
        bar.warp.sync -1
        activemask.b32 {R}
        membar.{cta|gl}
    """,
    "sources": """
        mov.u32 %a, {%tid.y|%tid.z|%ctaid.x|%ctaid.y|%ctaid.z|%laneid|%nctaid.x}; mad.lo.s32 {R}, %a, {r}, {r}
        mov.u32 {R}, %tid.y; mov.u32 {R}, %tid.z; mov.u32 {R}, %laneid; mov.u32 {R}, %ctaid.y; mov.u32 {R}, %ctaid.z
        ld.param.u32 {R}, [a{0|1|2|3|4|5}+{0|4}]
        ld.param.b64 {L}, [a{0|1|2}]; ld.param.b64 {D}, [a{3|4|5}]
        ld.param.u32 %a, [a{0|1|2}]; {mul.lo.s32|xor.b32|shl.b32|min.s32} {R}, %a, %n
        ld.param.u32 %a, [a{0|1|2}]; setp.lt.s32 {P}, %a, %n
    """,
    "calls": """
        div.{rn|full}.f32 {F}, {f}, {f}
        {sqrt|rcp}.rn.f32 {F}, {f}
        {sqrt|rcp}.rn.f64 {D}, {d}
        rcp.approx.ftz.f64 {D}, {d}
        redux.sync.add.s32 {R}, {r}, -1
    """,
    "tiles": """
        mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 ({F}, {F}, {F}, {F}), ({h}, {h}), ({h}), ({f}, {f}, {f}, {f})
        ldmatrix.sync.aligned.m8n8.x2.shared.b16 ({H}, {H}), [%shared]
        cp.async.ca.shared.global [{m}], [%in], 16; cp.async.commit_group; cp.async.wait_group {0|1}
        and.b32 %a, {r}, 112; cvt.u64.u32 %b, %a; add.s64 %b, %b, %in; cp.async.ca.shared.global [{m}], [%b], {4|16}
        cp.async.wait_all
        bar.sync 0
    """,
    "memory": """
        st.global.b32 [{g}], {v}
        st.shared.b32 [{m}], {v}
        st.global.b16 [{g}], {s}
        st.global.f64 [{g}], {d}
        st.shared.b64 [{m}], {l}
        st.global.v2.b32 [{g}], ({h}, {h})
        st.global.v4.f32 [{g}], ({f}, {f}, {f}, {f})
        ld.volatile.shared.b32 {V}, [%shared]
        ld.global.v2.b32 ({V}, {V}), [%in+{64|80}]
        and.b32 %a, {r}, 124; cvt.u64.u32 %b, %a; add.s64 %b, %b, %in; ld.global.b32 {V}, [%b]
        and.b32 %a, {v}, 12; add.s32 %a, %a, %shared; ld.shared.b32 {V}, [%a]
    """,
    "atomics": """
        atom.global.{add.u32|max.s32|exch.b32} {R}, [{g}], {v}
        atom.shared.{add.u32|min.s32|or.b32} {R}, [{m}], {v}
        atom.global.cas.b32 {R}, [{g}], {v}, {v}
        atom.global.add.f32 {F}, [{g}], {f}
        red.global.add.u32 [{g}], {v}
        red.global.add.f32 [{g}], {f}
        red.shared.add.u32 [{m}], {v}
    """,
}
_TYPES = {"r": "b32", "l": "b64", "f": "b32", "d": "b64", "h": "b32", "s": "b16", "p": "pred"}
_CELLS = 48
"""Each thread has this many cells of 16 bytes in `y` and in shared memory."""
_WIDE = [f"a{k}" for k in range(6)]
_CONTRACT = f"""
grid = 1
block = 32
requires = ["0 <= n <= 8"]
[kernels.params]
x = "in u32[2048]"
y = "inout u32[{_CELLS * 128}]"
n = "i32"
""" + "".join(f'{name} = "u64"\n' for name in _WIDE)


class _Kernel:
    def __init__(self, rng, family):
        self.rng, self.cells, self.labels = rng, 0, 0
        self.counts = dict.fromkeys(_TYPES, 0)
        self.live = {kind: [] for kind in _TYPES}
        self.lines, self.unused = [], []
        families = [family, *rng.sample(sorted(FAMILIES), rng.randint(0, 3))]
        self.templates = [line.strip() for name in families for line in FAMILIES[name].strip().splitlines()]

    def new(self, kind):
        self.counts[kind] += 1
        return f"%{kind}{self.counts[kind]}"

    def recent(self, kind):
        name = self.live[kind][-1 - min(int(self.rng.expovariate(1)), len(self.live[kind]) - 1)]
        self.unused = [other for other in self.unused if other != name]
        return name

    def write(self, template):
        made = []

        def fill(match):
            word = match[1]
            if "|" in word:
                return self.rng.choice(word.split("|"))
            if word in "gm":
                self.cells += 1
                return f"%{'out' if word == 'g' else 'shared'}+{self.cells % _CELLS * 512}"
            # `v` is a word of any type, and most often the newest.
            words = [name[1] for name in self.unused if name[1] in "rfh"] or [self.rng.choice("rfh")]
            kind = words[-1] if word in "vV" else word.lower()
            if word.islower():
                return self.recent(kind)
            made.append(self.new(kind))
            return made[-1]

        self.lines.append(re.sub(r"{(.*?)}", fill, template).translate(str.maketrans("()", "{}")) + ";")
        for name in made:
            self.live[name[1]].append(name)
            self.unused.append(name)

    def start(self):
        for k, kind in enumerate("rrffhhsldd"):
            self.write(f"ld.global.{_TYPES[kind]} {{{kind.upper()}}}, [%in+{8 * k + 512 * (k % 3)}]")
        self.write("setp.lt.s32 {P}, {r}, %n")
        if self.rng.random() < 0.3:
            self.write("mad.lo.s32 {R}, %n, %n, {1|%n}")  # The same in a whole warp, so it is for the uniform unit.
        self.unused = []

    def steps(self, count):
        for _ in range(count):
            self.write(self.rng.choice(self.templates))

    def nested(self, loops):
        """Its results are copied to older registers, so that values go round a loop and meet after a branch."""
        self.labels += 1
        label, before = f"L{self.labels}", {kind: list(names) for kind, names in self.live.items()}
        if loops:
            self.lines += ["mov.u32 %i, 0;", f"{label}:", *['.pragma "nounroll";'] * self.rng.randint(0, 1)]
        else:
            self.write(f"@{{p}} bra {label}")
        templates = self.templates
        self.templates = [line for line in templates if loops or ".sync" not in line] or ["not.b32 {R}, {r}"]
        self.steps(self.rng.randint(1, 6))
        for kind, names in before.items():
            if self.live[kind] != names:
                self.lines.append(f"mov.{_TYPES[kind]} {names[-1]}, {self.live[kind][-1]};")
                self.unused.append(names[-1])
        self.templates, self.live = templates, before
        self.unused = [name for name in self.unused if name in before[name[1]]]
        again = ["add.s32 %i, %i, 1;", "setp.lt.s32 %q, %i, %n;", f"@%q bra {label};"]
        self.lines += again if loops else [f"{label}:"]

    def finish(self):
        for name in dict.fromkeys(self.unused):
            if name[1] == "p":
                self.write(f"@{name} st.global.b32 [{{g}}], %n")
            else:
                self.write(f"st.global.{_TYPES[name[1]]} [{{g}}], {name}")


def kernel(seed, family):
    rng = random.Random(seed)
    made = _Kernel(rng, family)
    made.start()
    made.steps(rng.choice([1, 2, 3, 5, 8, 14]))
    for _ in range(rng.choice([0, 0, 1, 2])):
        made.nested(loops=rng.random() < 0.6)
        made.steps(rng.randint(0, 3))
    made.finish()
    registers = [f".reg .{_TYPES[kind]} %{kind}<{count + 1}>;" for kind, count in made.counts.items()]
    body = "\n    ".join([*registers, *made.lines])
    wide = ", ".join(f".param .u64 {name}" for name in _WIDE)
    return f""".visible .entry k{seed}(.param .u64 x, .param .u64 y, .param .u32 n, {wide})
{{
    .shared .align 16 .b8 cells[{_CELLS * 512}];
    .reg .b32 %a, %i, %n, %shared;
    .reg .b64 %b, %in, %out;
    .reg .pred %q;
    ld.param.u64 %in, [x];
    ld.param.u64 %out, [y];
    ld.param.u32 %n, [n];
    mov.u32 %a, %tid.x;
    mad.wide.u32 %in, %a, 16, %in;
    mad.wide.u32 %out, %a, 16, %out;
    mov.u32 %shared, cells;
    mad.lo.u32 %shared, %a, 16, %shared;
    {body}
    ret;
}}
"""


def module(seeds, families=tuple(FAMILIES)):
    """The PTX of a kernel for each seed, and their contracts. Each has one of `families`, and others by chance."""
    kernels = (kernel(seed, families[seed % len(families)]) for seed in seeds)
    ptx = ".version 7.8\n.target sm_86\n.address_size 64\n" + "".join(kernels)
    return ptx, "".join(f'[[kernels]]\nkernel = "k{seed}"{_CONTRACT}' for seed in seeds)
