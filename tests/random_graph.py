"""Random valid graphs. Each tensor's shape is tracked for all runs at once."""

from dataclasses import dataclass

import numpy as np

from differential import node

RUNS = 3
MOST_ELEMENTS = 20_000


@dataclass
class Tensor:
    name: str
    sizes: np.ndarray  # One row for each run.

    @property
    def rank(self):
        return self.sizes.shape[1]

    def fixed(self, axis):
        """The size of an axis if it is the same in all runs."""
        column = self.sizes[:, axis]
        return int(column[0]) if (column == column[0]).all() else None

    def can_be_empty(self, axes=slice(None)):
        return not self.sizes[:, axes].all()

    def resized(self, axis, size):
        sizes = self.sizes.copy()
        sizes[:, axis] = size
        return sizes


class Graph:
    """Each method in STEPS adds nodes that read `x`, or returns None if they would not be valid."""

    def __init__(self, draw, with_empty_run=False):
        self.draw, self.body, self.weights, self.tensors = draw, "", {}, []
        self.count = 0
        self.runs = [{} for _ in range(RUNS)]
        rank = draw.pick(2, 3, 3, 4, 4, 4, 5)
        columns = [
            draw.ints(RUNS, 1, 5)
            if axis != 1 and draw.flag()
            else [draw.pick(1, 2, 3, 4, 8)] * RUNS
            for axis in range(rank)
        ]
        if with_empty_run:
            axis = draw.pick(0, *range(2, rank), 0)
            columns[axis] = [draw.int(1, 5), 0, draw.int(1, 5)]
        self.feed(np.transpose(columns))

    def name(self):
        self.count += 1
        return f"v{self.count}"

    def feed(self, sizes):
        self.tensors.append(tensor := Tensor(self.name(), sizes))
        for run, shape in zip(self.runs, sizes, strict=True):
            run[tensor.name] = self.draw.array(shape)
        return tensor

    def operand(self, value):
        if isinstance(value, Tensor):
            return value.name
        if isinstance(value, str):
            return value
        self.weights[name := self.name()] = np.int64(value) if isinstance(value, list) else value
        return name

    def emit(self, op, *inputs, **attributes):
        name = self.name()
        self.body += node(op, ", ".join(map(self.operand, inputs)), name, **attributes)
        return name

    def add(self, sizes, op, *inputs, **attributes):
        return self.track(self.emit(op, *inputs, **attributes), sizes)

    def track(self, name, sizes):
        self.tensors.append(tensor := Tensor(name, sizes))
        return tensor

    def axis(self, x):
        return self.draw.int(0, x.rank - 1)

    def other(self, fits):
        return self.draw.pick(*[tensor for tensor in self.tensors if fits(tensor)])

    def size_of(self, x, axis):
        """A size as a list of one, in the ways that exporters have."""
        if self.draw.flag():
            return self.emit("Shape", x, start=axis, end=axis + 1)
        scalar = self.emit("Gather", self.emit("Shape", x), np.int64(axis))
        return self.emit("Unsqueeze", scalar, [0])

    def reshape(self, sizes, x, target):
        return self.add(sizes, "Reshape", x, target, allowzero=1 if x.can_be_empty() else None)

    def abbreviation(self, x, short, spelled_out):
        """A 0 or a -1 in a target would not mean the same for an empty tensor."""
        return spelled_out if x.can_be_empty() else self.draw.pick([short], spelled_out)

    def unary(self, x):
        ops = ("Relu", "Neg", "Tanh", "Sigmoid", "Abs", "Elu", "HardSwish", "Identity", "Dropout")
        return self.add(x.sizes, self.draw.pick(*ops), x)

    def binary(self, x):
        def fits(y):
            tail = x.sizes[:, x.rank - y.rank :]
            return y.rank <= x.rank and ((y.sizes == tail) | (y.sizes == 1)).all()

        constant = self.draw.stretchable([x.fixed(axis) or 1 for axis in range(x.rank)])
        y = self.other(fits) if self.draw.int(0, 3) else self.draw.array(constant)
        op = self.draw.pick("Add", "Add", "Add", "Mul", "Max", "Sum")
        return self.add(x.sizes, op, *self.draw.pick((x, y), (y, x)))

    def second_input(self, x):
        y = self.feed(x.resized(self.axis(x), 1) if self.draw.flag() else x.sizes)
        return self.add(x.sizes, "Add", x, y)

    def transpose(self, x):
        perm = self.draw.permutation(x.rank)
        return self.add(x.sizes[:, perm], "Transpose", x, perm=perm)

    def merge_axes(self, x):
        if x.rank < 2:
            return None
        first = self.draw.int(0, x.rank - 2)
        sizes = np.delete(x.resized(first, x.sizes[:, first : first + 2].prod(1)), first + 1, 1)
        product = self.emit("Mul", self.size_of(x, first), self.size_of(x, first + 1))
        parts = [self.abbreviation(x, 0, self.size_of(x, axis)) for axis in range(first)]
        parts.append(self.abbreviation(x, -1, product))
        parts += [self.size_of(x, axis) for axis in range(first + 2, x.rank)]
        return self.reshape(sizes, x, self.emit("Concat", *parts, axis=0))

    def split_axis(self, x):
        axis, factor = self.axis(x), self.draw.pick(2, 2, 3)
        if x.rank > 4 or (x.sizes[:, axis] % factor).any():
            return None
        parts = [self.size_of(x, a) for a in range(x.rank)]
        parts[axis] = self.abbreviation(x, -1, self.emit("Div", parts[axis], [factor]))
        parts.insert(at := axis + self.draw.flag(), [factor])
        sizes = np.insert(x.resized(axis, x.sizes[:, axis] // factor), at, factor, 1)
        return self.reshape(sizes, x, self.emit("Concat", *parts, axis=0))

    def reshape_like(self, x):
        y = self.other(lambda y: (y.sizes.prod(1) == x.sizes.prod(1)).all())
        return self.reshape(y.sizes, x, self.emit("Shape", y))

    def squeeze_or_unsqueeze(self, x):
        axis = self.axis(x)
        if x.fixed(axis) == 1 and x.rank > 1:
            return self.add(np.delete(x.sizes, axis, 1), "Squeeze", x, [axis])
        if x.rank < 5:
            return self.add(np.insert(x.sizes, axis, 1, 1), "Unsqueeze", x, [axis])
        return None

    def convolve(self, x):
        if not 3 <= x.rank <= 5 or not (taken := x.fixed(1)) or x.can_be_empty(slice(1, None)):
            return None
        draw, count = self.draw, x.rank - 2
        groups = draw.pick(1, taken)
        made, stride = groups * draw.pick(taken // groups, draw.int(1, 3)), draw.pick(1, 1, 2)
        kernel = [draw.pick(1, 3) for _ in range(count)]
        pads = [k // 2 for k in kernel]
        attributes = {"group": groups, "strides": [stride] * count, "pads": pads * 2}
        sizes = x.resized(1, made)
        if draw.int(0, 3):
            op, lead = "Conv", [made, taken // groups]
            sizes[:, 2:] = (sizes[:, 2:] - 1) // stride + 1
            if draw.flag():
                x = self.emit("Pad", x, [0, 0, *pads] * 2)
                del attributes["pads"]
        else:
            op, lead = "ConvTranspose", [taken, made // groups]
            sizes[:, 2:] = (sizes[:, 2:] - 1) * stride + 1
        w = draw.array(lead + kernel) / np.float32(np.sqrt(taken // groups * np.prod(kernel)))
        return self.add(sizes, op, x, w, *[draw.array([made])][: draw.flag()], **attributes)

    def pool(self, x):
        if not 3 <= x.rank <= 5 or x.can_be_empty(slice(1, None)):
            return None
        window = {"kernel_shape": [3] * (x.rank - 2), "pads": [1] * 2 * (x.rank - 2)}
        return self.add(x.sizes, self.draw.pick("MaxPool", "AveragePool"), x, **window)

    def normalize(self, x):
        if x.rank < 2 or not x.fixed(1) or self.draw.flag():
            return self.add(x.sizes, "Softmax", x, axis=self.axis(x))
        scale, shift, mean, root = self.draw.array([4, x.fixed(1)])
        if x.rank > 2 and not x.can_be_empty() and self.draw.flag():
            return self.add(x.sizes, "InstanceNormalization", x, scale, shift, epsilon=0.5)
        return self.add(x.sizes, "BatchNormalization", x, scale, shift, mean, 1 + root**2)

    def multiply(self, x):
        if (depth := x.fixed(-1)) and self.draw.int(0, 2):
            columns = self.draw.pick(depth, 5)
            w = self.draw.array([depth, columns]) / np.float32(np.sqrt(depth))
            return self.add(x.resized(-1, columns), "MatMul", x, w)
        if x.rank < 2:
            return None
        perm = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
        flipped = self.emit("Tanh", self.emit("Transpose", x, perm=perm))
        return self.add(x.resized(-1, x.sizes[:, -2]), "MatMul", x, flipped)

    def reduce(self, x):
        axis, op = self.axis(x), self.draw.pick("ReduceMax", "ReduceMean", "ReduceL2")
        if x.can_be_empty(axis):
            op = "ReduceSum"
        if x.rank > 1 and self.draw.flag():
            return self.add(np.delete(x.sizes, axis, 1), op, x, [axis], keepdims=0)
        return self.add(x.resized(axis, 1), op, x, [axis])

    def concat(self, x):
        axis = self.axis(x)
        y = self.other(
            lambda y: y.rank == x.rank and (y.resized(axis, 0) == x.resized(axis, 0)).all()
        )
        sizes = x.resized(axis, x.sizes[:, axis] + y.sizes[:, axis])
        return self.add(sizes, "Concat", x, y, axis=axis)

    def halve(self, x):
        axis = self.axis(x)
        sizes = x.resized(axis, (x.sizes[:, axis] + 1) // 2)
        if self.draw.flag():
            return self.add(sizes, "Slice", x, [-1], [-(2**62)], [axis], [-2])
        middle = self.emit("Div", self.size_of(x, axis), [2])
        return self.add(sizes, "Slice", x, middle, [2**62], [axis])

    def double(self, x):
        axis = self.axis(x)
        sizes = x.resized(axis, 2 * x.sizes[:, axis])
        factors = [1 + (a == axis) for a in range(x.rank)]
        way = self.draw.int(0, 2)
        if way == 0 or x.can_be_empty():
            return self.add(sizes, "Tile", x, factors)
        if way == 1:
            pads = self.emit("Concat", self.size_of(x, axis), [0], axis=0)
            return self.add(sizes, "Pad", x, pads, "", [axis], mode="edge")
        scaled = self.emit(
            "Mul", self.emit("Cast", self.emit("Shape", x), to=1), np.float32(factors)
        )
        return self.add(sizes, "Resize", x, "", "", self.emit("Cast", scaled, to=7))

    def positions(self, x, axis):
        count = self.emit("Squeeze", self.size_of(x, axis))
        return self.emit("Range", np.int64(0), count, np.int64(1))

    def add_positions(self, x):
        positions = self.positions(x, x.rank - 1)
        if self.draw.flag():
            backwards = self.emit("Sub", np.int64(-1), positions)
            return self.add(x.sizes, "Gather", x, backwards, axis=-1)
        waves = self.emit("Cos", self.emit("Cast", positions, to=1))
        return self.add(x.sizes, "Add", x, self.emit("Expand", waves, self.emit("Shape", x)))

    def choose(self, x):
        y = self.other(lambda y: np.array_equal(y.sizes, x.sizes))
        flag = self.emit("Less", self.size_of(x, self.axis(x)), [3])
        a, b, name = self.name(), self.name(), self.name()
        self.body += f"""{name} = If<then_branch = a () => ({a}) {{ {a} = Neg({x.name}) }},
            else_branch = b () => ({b}) {{ {b} = Identity({y.name}) }}>({flag})\n"""
        return self.track(name, x.sizes)

    def einsum(self, x):
        axis, labels = self.axis(x), "abcde"[: x.rank]
        if not (depth := x.fixed(axis)):
            return None
        perm = self.draw.permutation(x.rank)
        result = "".join("z" if a == axis else labels[a] for a in perm)
        w = self.draw.array([3, depth]) / np.float32(np.sqrt(depth))
        equation = f"{labels},z{labels[axis]}->{result}"
        return self.add(x.resized(axis, 3)[:, perm], "Einsum", x, w, equation=equation)

    def sort(self, x):
        if x.can_be_empty():
            return None  # ONNX Runtime crashes.
        axis, name = self.axis(x), self.name()
        k = self.emit("Div", self.emit("Add", self.size_of(x, axis), [1]), [2])
        self.body += node("TopK", f"{x.name}, {k}", f"{name}, {self.name()}", axis=axis)
        return self.track(name, x.resized(axis, (x.sizes[:, axis] + 1) // 2))

    def accumulate(self, x):
        axis = np.int64(self.axis(x))
        return self.add(x.sizes, "CumSum", x, axis, reverse=self.draw.flag())

    def at_first_position(self, x):
        zeros = self.emit("Expand", np.int64(0), self.emit("Shape", x))
        if self.draw.flag():
            return self.add(x.sizes, "GatherElements", x, zeros, axis=self.axis(x))
        return self.add(x.sizes, "ScatterElements", x, zeros, x, axis=self.axis(x), reduction="add")

    def keep_every_other(self, x):
        """The engine learns this size only in the run."""
        axis = self.axis(x)
        is_even = self.emit("Equal", self.emit("Mod", self.positions(x, axis), [2]), [0])
        sizes = x.resized(axis, (x.sizes[:, axis] + 1) // 2)
        return self.add(sizes, "Compress", x, is_even, axis=axis)

    def through_sequence(self, x):
        source, target = self.axis(x), self.axis(x)
        if x.can_be_empty(source):
            return None
        items = self.emit("SplitToSequence", x, axis=source, keepdims=0)
        sizes = np.insert(np.delete(x.sizes, source, 1), target, x.sizes[:, source], 1)
        return self.add(sizes, "ConcatFromSequence", items, axis=target, new_axis=1)

    def iterate(self, x):
        y = self.other(lambda y: np.array_equal(y.sizes, x.sizes))
        trips, name = self.size_of(x, self.axis(x)), self.name()
        i, go, old, total, new = (self.name() for _ in range(5))
        self.body += f"""{name} = Loop<body = b (int64 {i}, bool {go}, {old}) => ({go}, {new}) {{
            {total} = Add({old}, {y.name}) {new} = Softsign({total}) }}>({trips}, , {x.name})\n"""
        return self.track(name, x.sizes)

    def scan(self, x):
        axis = self.axis(x)
        if x.can_be_empty():
            return None
        start = self.emit("ReduceMean", x, [axis], keepdims=0)
        old, item, new, shown, last, name = (self.name() for _ in range(6))
        kind = f"float[{','.join('?' * (x.rank - 1))}]".removesuffix("[]")
        self.body += f"""{last}, {name} = Scan<num_scan_inputs = 1, scan_input_axes = [{axis}],
            scan_output_axes = [{axis}], scan_input_directions = [{self.draw.flag()}],
            body = b ({kind} {old}, {kind} {item}) => ({kind} {new}, {kind} {shown}) {{
                {new} = Mean({old}, {item}) {shown} = Neg({new}) }}>({start}, {x.name})\n"""
        return self.track(name, x.sizes)

    STEPS = (
        *[unary, binary, transpose, convolve] * 3,
        *[merge_axes, split_axis, reshape_like, squeeze_or_unsqueeze, multiply, normalize] * 2,
        *[second_input, pool, reduce, concat, halve, double, add_positions, choose],
        *[einsum, sort, accumulate, at_first_position, keep_every_other],
        *[through_sequence, iterate, scan],
    )

    def grow(self, count):
        while len(self.tensors) < count:
            x = self.tensors[-1] if self.draw.int(0, 2) else self.draw.pick(*self.tensors)
            y = self.draw.pick(*self.STEPS)(self, x)
            if y is not None and y.sizes.prod(1).max() > MOST_ELEMENTS:
                self.tensors.pop()


def arithmetic_on_sizes(draw, least=0):
    """A graph that computes with the sizes of one input, and the names of its results."""
    graph = Graph(draw)
    emit, x = graph.emit, graph.feed(np.array([draw.ints(2, least, 40) for _ in range(RUNS)]))
    values = [graph.size_of(x, 0), graph.size_of(x, 1)]

    def through_floats(a, _):
        factor = np.float32(draw.pick(0.1, 0.5, 0.7, 1.5, 3, -0.3))
        scaled = emit(draw.pick("Mul", "Div", "Add"), emit("Cast", a, to=1), factor)
        return emit("Cast", emit(draw.pick("Floor", "Ceil", "Identity"), scaled), to=7)

    def length_of_slice(a, b):
        part = emit("Slice", x, a, b, [draw.flag()], [draw.pick(1, 2, 3)])
        return emit("ReduceSum", emit("Shape", part))

    steps = (
        lambda a, b: emit(draw.pick("Add", "Sub", "Sub", "Min", "Max"), a, b),
        lambda a, b: emit("Mul", a, emit("Clip", b, np.int64(-9), np.int64(9))),
        lambda a, _: emit(draw.pick("Div", "Mod", "Mul"), a, [draw.pick(1, 2, 3, 8, -1, -3)]),
        lambda a, b: emit(draw.pick("Div", "Mod"), a, emit("Add", emit("Abs", b), [1])),
        lambda a, b: emit("Where", emit(draw.pick("Less", "Equal"), a, b), emit("Neg", a), b),
        lambda a, b: emit("Cast", emit("GreaterOrEqual", a, b), to=7),
        through_floats,
        length_of_slice,
    )
    for _ in range(8):
        a, b = draw.pick(values[-1], *values), draw.pick([draw.int(-5, 5)], *values)
        values.append(draw.pick(*steps)(a, b))
    return graph, values
