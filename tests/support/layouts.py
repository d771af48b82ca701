"""Seeded strategies for mesh programs, and for a place in one at which to put a fault."""

from dataclasses import dataclass

from hypothesis import settings
from hypothesis import strategies as st

from support import programs as p

seeded = settings(derandomize=True, deadline=None, max_examples=40, database=None)
STEPS = 5


@dataclass
class Layout:
    """A mesh of rows and columns. Each step makes the calls of `body`, each on one of its axes."""

    rows: int
    columns: int
    body: list[tuple[str, str]]
    marks: bool

    @property
    def size(self):
        return self.rows * self.columns

    def group(self, rank, axis):
        row = rank // self.columns * self.columns
        return {
            "all": None,
            "row": tuple(range(row, row + self.columns)),
            "column": tuple(range(rank % self.columns, self.size, self.columns)),
        }[axis]

    def step(self, rank):
        calls = []
        for line, (op, axis) in enumerate(self.body, 10):
            group = self.group(rank, axis)
            root = {"root": group[0] if group else 0} if op == "broadcast" else {}
            calls.append(p.collective(op, line, size=line, group=group, **root))
        return calls

    def programs(self, rank=None, step=None, changed=None):
        def steps(own):
            for number in range(STEPS):
                yield from changed if (own, number) == (rank, step) else self.step(own)
                yield from [p.STEP] * self.marks

        return [[*steps(own), p.barrier()] for own in range(self.size)]


calls = st.tuples(
    st.sampled_from(["all_reduce", "broadcast", "all_gather"]),
    st.sampled_from(["all", "row", "column"]),
)
layouts = st.builds(
    Layout,
    st.integers(3, 4),
    st.integers(3, 4),
    st.lists(calls, min_size=1, max_size=5),
    st.booleans(),
)


@st.composite
def places(draw):
    layout = draw(layouts)
    rank, step = draw(st.integers(0, layout.size - 1)), draw(st.integers(0, STEPS - 1))
    return layout, rank, step, draw(st.integers(0, len(layout.body) - 1))
