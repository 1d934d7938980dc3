"""One arena serves a run's segments and subgraphs, and the memory limit says what a run needs."""

import itertools
import re

import numpy as np
import pytest

import onnxrun
from differential import Draw, seeds
from support import assert_matches_reference, build, load, normal

# A row is large enough for the arena to pin it.
WIDTH = 1 << 16
ROW = 4 * WIDTH
CONSTANTS = {
    "zero": np.int64([0]),
    "two": np.int64(2),
    "go": np.bool_(True),
    **{f"rows{count}": np.int64([count]) for count in (1, 2, 3)},
}


class Program:
    """Random nodes on tensors of one to three rows, in subgraphs and between cuts."""

    def __init__(self, seed):
        self.draw, self.numbers = Draw(seed), itertools.count()

    def name(self):
        return f"t{next(self.numbers)}"

    def fitted(self, known, rows):
        """Nodes that make a new tensor of so many rows, and its name."""
        recent = list(known)[-3:]
        a, b, result = self.draw.pick(*recent), self.draw.pick(*known), self.name()
        if known[a] == rows:
            text = f"Sub({a}, {b})" if known[b] in (1, rows) else f"Sin({a})"
            return f"{result} = {text} ", result
        wide = self.name()
        text = f"{wide} = Concat<axis = 0>({a}, {b}, {a}) "
        return f"{text} {result} = Slice({wide}, zero, rows{rows}) ", result

    def graph(self, known, results, depth):
        known, text = dict(known), ""
        for _ in range(self.draw.int(1, 8 if depth == 0 else 3)):
            text += self.step(known, depth)
        made = [self.fitted(known, rows) for rows in results]
        return text + "".join(nodes for nodes, _ in made), ", ".join(name for _, name in made)

    def step(self, known, depth):
        kind = self.draw.pick("plain", "plain", "cut", *["If", "Loop"] * (depth < 2))
        rows = self.draw.ints(self.draw.int(1, 2), 1, 3)
        names = [self.name() for _ in rows]
        if kind == "If":
            then, other = (
                "g () => ({1}) {{ {0} }}".format(*self.graph(known, rows, depth + 1)) for _ in "ab"
            )
            text = f"If<then_branch = {then}, else_branch = {other}>({self.draw.pick('p', 'q')})"
        elif kind == "Loop":
            starts = [self.draw.pick(*known) for _ in rows]
            rows, inner = [known[start] for start in starts], [self.name() for _ in rows]
            body, results = self.graph(known | dict(zip(inner, rows, strict=True)), rows, depth + 1)
            index, more, again = self.name(), self.name(), self.name()
            inputs = ", ".join(f"float[?, ?] {name}" for name in inner)
            text = f"""Loop<body = g (int64 {index}, bool {more}, {inputs}) => ({again}, {results})
                {{ {again} = Identity({more}) {body} }}>(two, go, {", ".join(starts)})"""
        else:
            text, name = self.fitted(known, rows[0])
            if kind == "cut":
                found, count, real, before, name = *(self.name() for _ in "abc"), name, self.name()
                text += f"""{found} = NonZero(flags) {count} = Size({found})
                    {real} = Cast<to = 1>({count}) {name} = Add({before}, {real}) """
            known[name] = rows[0]
            return text
        known.update(zip(names, rows, strict=True))
        return f"{', '.join(names)} = {text} "


@seeds(30)
def test_large_tensors_survive_cuts_branches_and_loops(seed):
    body, results = Program(seed).graph({"x": 1}, [1, 3], 0)
    model = build(
        f"g (float[1, n] x, bool p, bool q, bool[2] flags) => ({results}) {{ {body} }}", **CONSTANTS
    )
    runs = [
        {"x": normal(1, n), "p": np.array(p), "q": np.array(not p), "flags": np.array([p, True])}
        for n, p in ((WIDTH, True), (WIDTH, False), (3 * WIDTH // 2, True), (WIDTH // 2, False))
    ]
    assert_matches_reference(model, *runs)


LAYERS = {
    "If": """h@ = If<then_branch = g () => (o#) { a# = Tanh(h#) b# = Softmax(a#) o# = Add(h#, b#) },
        else_branch = g () => (e#) { e# = Neg(h#) }>(p)""",
    "NonZero": """a# = Softmax(h#) j# = NonZero(flags) s# = Size(j#) f# = Cast<to = 1>(s#)
        b# = Mul(a#, f#) h@ = Add(h#, b#)""",
    "Loop": """h@ = Loop<body = g (int64 i#, bool m#, float[1, n] c#) => (m#, o#) {
        a# = Softmax(c#) o# = Add(c#, a#) }>(two, go, h#)""",
    "Scan": """h@ = Scan<num_scan_inputs = 1, body = g (float[1, n] c#, bool f#) => (o#) {
        a# = Softmax(c#) o# = Add(c#, a#) }>(h#, flags)""",
    "passing": """h@ = If<then_branch = g () => (o#) { o# = Identity(h#) },
        else_branch = g () => (e#) { e# = Neg(h#) }>(p)""",
}


def deep_model(kinds, depth):
    layers = zip(range(depth), itertools.cycle(kinds))
    body = " ".join(
        LAYERS[kind].replace("#", str(i)).replace("@", str(i + 1)) for i, kind in layers
    )
    inputs = "float[1, n] h0, bool p, bool[2] flags"
    return build(f"g ({inputs}) => (y) {{ {body} y = ReduceSum(h{depth}) }}", **CONSTANTS)


FEEDS = {"h0": normal(1, WIDTH), "p": np.array(True), "flags": np.array([True, False])}


@pytest.mark.parametrize(
    "kinds",
    [["If"], ["NonZero"], ["Loop"], ["Scan"], ["Loop", "passing"], list(LAYERS)],
    ids="+".join,
)
def test_memory_follows_the_live_tensors_at_any_depth(kinds):
    live = (3 if "If" in kinds else 2) * ROW
    session = load(deep_model(kinds, 24), memory_limit=int(1.25 * live))
    for _ in range(2):
        assert session.profile(FEEDS).arena_bytes >= 2 * ROW


def test_a_carried_tensor_that_grows_needs_room_for_two():
    model = build(
        """g (float[1, n] x, int64 trips) => (y) { all = Loop<body = g (int64 i, bool more,
        float[?, n] a) => (more, b) { b = Concat<axis = 0>(a, x) }>(trips, go, x)
        y = ReduceSum(all) }""",
        **CONSTANTS,
    )
    session = load(model, memory_limit=int(1.05 * (20 + 21) * ROW))
    assert session.run({"x": np.ones((1, WIDTH), np.float32), "trips": 20})["y"] == 21 * WIDTH


def stated_need(model, feeds, limit):
    with pytest.raises(onnxrun.Error, match=f"its memory limit is {limit}") as caught:
        load(model, memory_limit=limit).run(feeds)
    assert caught.value.kind == "memory"
    return int(re.search(r"needs at least (\d+) bytes", str(caught.value))[1]), caught.value


def test_a_refusal_states_the_limit_that_would_do():
    model = build(
        """g (float[1, 8, h, w] x) => (y) { a = Conv(x, narrow) b = Relu(a) wide = Conv(b, broad)
        pooled = MaxPool<kernel_shape = [2, 2]>(wide) y = Softmax(pooled) }""",
        narrow=normal(16, 8, 3, 3),
        broad=normal(64, 16, 3, 3),
    )
    feeds = {"x": normal(1, 8, 60, 70)}
    needed, error = stated_need(model, feeds, 1000)
    assert error.tensors[0] == "wide"
    assert stated_need(model, feeds, needed - 1)[0] == needed
    assert load(model, memory_limit=needed).run(feeds)["y"].shape == (1, 64, 55, 65)


def test_a_refusal_counts_what_lies_beyond_a_branch():
    model = build(
        """g (float[n, 1] x, bool p) => (y) { a = Sin(x)
        b = If<then_branch = g () => (c) { c = Neg(a) },
            else_branch = g () => (d) { d = Abs(a) }>(p)
        row = Transpose(b) square = Add(b, row) y = Softmax(square) }"""
    )
    needed, error = stated_need(model, {"x": normal(1000, 1), "p": np.array(True)}, 100)
    assert 8_000_000 <= needed <= 8_100_000
    assert set(error.tensors[:2]) == {"square", "y"}


@pytest.mark.parametrize(("trips", "least", "most"), [("two", 4e6, 4.1e6), ("count", 0, 2e4)])
def test_a_refusal_counts_a_loop_only_if_that_is_sure_to_run(trips, least, most):
    model = build(
        f"""g (float[n, 1] x, int64 count) => (y) {{ a = Sin(x)
        y = Loop<body = g (int64 i, bool more) => (more, sum) {{ row = Transpose(a)
            square = Add(a, row) sum = ReduceSum(square) }}>({trips}, go) }}""",
        **CONSTANTS,
    )
    assert least <= stated_need(model, {"x": normal(1000, 1), "count": 0}, 100)[0] <= most


def test_a_refusal_looks_past_a_node_that_allocates_its_own_result():
    model = build(
        """g (float[n, 1] x) => (found, y) { found = NonZero(x) row = Transpose(x)
        y = Add(x, row) }"""
    )
    assert stated_need(model, {"x": normal(1000, 1)}, 100)[0] >= 4_000_000
