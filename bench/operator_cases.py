"""The cases of operators.py: operators at the sizes that they have in real models."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass

import numpy as np
import onnx

from workloads import Arrays

# In a case's text, `<1x3x8>` is a feed of that shape, and `<const 4x4>` a weight. A type may come
# before the shape, and `below N` after it, for numbers from 0 up to N. `{1, 2}` is a constant list
# and `{=1}` a constant scalar, which are int64 unless they have a decimal point.
TENSOR = re.compile(r"<(const )?([a-z]\w+ )?([\dx]+)(?: below (\d+))?>|\{(=?)([-\d., ]+)\}")


@dataclass(frozen=True)
class Case:
    """Its text is one call, or ONNX nodes of which the last is a call without a result."""

    name: str
    text: str

    def model_and_feeds(self) -> tuple[onnx.ModelProto, Arrays]:
        random = np.random.default_rng(list(self.name.encode()))
        feeds: Arrays = {}
        constants: Arrays = {}

        def declare(match: re.Match[str]) -> str:
            is_constant, dtype, sizes, limit, is_scalar, listed = match.groups()
            name = f"t{len(feeds) + len(constants)}"
            if listed:
                values = np.array(listed.split(",")).astype("f4" if "." in listed else "i8")
                constants[name] = values.reshape(()) if is_scalar else values
                return name
            shape = [int(size) for size in sizes.split("x")]
            drawn = random.uniform(0, int(limit), shape) if limit else random.normal(size=shape)
            if dtype == "bool ":
                drawn = drawn.clip(min=0)
            elif is_constant and not limit:
                drawn /= math.sqrt(math.prod(shape[1:]))
            (constants if is_constant else feeds)[name] = drawn.astype((dtype or "f4").strip())
            return name

        *nodes, last = TENSOR.sub(declare, self.text).split(";")
        results = "output, places" if "TopK" in last else "output"
        model = onnx.parser.parse_model(
            '<ir_version: 9, opset_import: ["": 20]> g () => (output) '
            f"{{ {' '.join(nodes)} {results} = {last} }}"
        )
        model.graph.initializer.extend(
            onnx.numpy_helper.from_array(values, name) for name, values in constants.items()
        )
        model.graph.input.extend(
            onnx.helper.make_tensor_value_info(
                name, onnx.helper.np_dtype_to_tensor_dtype(values.dtype), values.shape
            )
            for name, values in feeds.items()
        )
        return model, feeds


FRAME = "<1x3x600x800>"
MAPS = "<1x48x120x160>"
SQUARE = "<900x1100>"
IDS = "<int64 900x1100 below 5000>"
DOUBLES = "<float64 900x1100>"
SEGMENTS = "<1x19x192x256>"


def conv(name: str, x: str, w: str, step: int = 1, spread: int = 1, op: str = "Conv") -> Case:
    """With the padding that keeps the size, and as many groups as the shapes imply."""
    _, channels, *_ = map(int, x.split("x"))
    _, per_group, *kernel = map(int, w.split("x"))
    groups = channels // per_group if op == "Conv" else 1
    pads = [(spread * (size - 1) + 1 - step) // 2 for size in kernel]
    window = f"strides = {[step] * len(kernel)}, dilations = {[spread] * len(kernel)}"
    return Case(
        f"{op}, {name}",
        f"{op}<group = {groups}, pads = {[max(pad, 0) for pad in pads] * 2}, {window}>"
        f"(<{x}>, <const {w}>)",
    )


def resize(name: str, x: str, scales: str, mode: str, more: str = "") -> Case:
    return Case(f"Resize, {mode}, {name}", f'Resize<mode = "{mode}"{more}>({x}, "", {{{scales}}})')


def pool(op: str, name: str, x: str, kernel: list[int], step: int = 1) -> Case:
    window = f"kernel_shape = {kernel}, strides = {[step] * len(kernel)}"
    pads = [(size - 1) // 2 for size in kernel] * 2
    return Case(f"{op}, {name}", f"{op}<{window}, pads = {pads}>({x})")


def between_convs(case: Case, x: str = "1x4x120x160", channels: int = 48) -> Case:
    """The case reads `maps`, which is channels-last there."""
    ones = "x1" * (x.count("x") - 1)
    *nodes, last = case.text.split(";")
    steps = [f"maps = Conv(<{x}>, <const {channels}x4{ones}>)", *nodes, f"made = {last}"]
    return Case(
        f"Between convolutions: {case.name}",
        ";".join([*steps, f"Conv(made, <const 4x{channels}{ones}>)"]),
    )


def recurrent(op: str, gates: int, steps: int, batch: int, hidden: int) -> Case:
    matrix = f"<const 1x{gates * hidden}x{hidden}>"
    return Case(
        f"{op}, {batch} x {hidden}",
        f"{op}<hidden_size = {hidden}>(<{steps}x{batch}x{hidden}>, {matrix}, {matrix})",
    )


def attention(queries: int, keys: int, batch: int) -> Case:
    return Case(
        f"Attention, {batch} x {queries} queries on {keys} keys",
        f"keys = Transpose<perm = [0, 1, 3, 2]>(<{batch}x8x{keys}x64>);"
        f"scores = MatMul(<{batch}x8x{queries}x64>, keys); shares = Softmax(scores);"
        f"MatMul(shares, <{batch}x8x{keys}x64>)",
    )


def named(**groups: dict[str, str]) -> list[Case]:
    """For each operator, its cases' names and the text that follows the operator's own."""
    return [
        Case(f"{op}, {name}", op + call)
        for op, calls in groups.items()
        for name, call in calls.items()
    ]


CONVOLUTIONS = [
    conv("audio", "1x192x4000", "192x192x5"),
    conv("audio, dilated", "1x48x30000", "48x48x3", spread=9),
    conv("audio to one channel", "1x24x80000", "1x24x7"),
    conv("waveform to features", "1x1x64000", "384x1x10", step=5),
    conv("one long filter", "1x1x120000", "1x1x127"),
    conv("audio, depthwise", "1x384x1500", "384x1x15"),
    conv("stem", "1x3x448x448", "32x3x3x3", step=2),
    conv("3x3", "1x96x60x80", "96x96x3x3"),
    conv("3x3, dilated", "1x192x40x40", "192x192x3x3", spread=6),
    conv("5x5", "1x24x120x160", "24x24x5x5"),
    conv("to an image", "1x48x240x320", "3x48x3x3"),
    conv("to two classes", "1x24x400x400", "2x24x1x1"),
    conv("edge filters", "1x1x900x1100", "2x1x3x3"),
    conv("blur", "1x3x600x800", "3x1x7x7"),
    conv("depthwise 7x7", "1x128x48x48", "128x1x7x7"),
    conv("groups of 4", "1x128x48x48", "128x4x3x3"),
    conv("3-D", "1x16x40x40x40", "16x16x3x3x3"),
    conv("3-D, depthwise", "1x48x24x24x24", "48x1x3x3x3"),
    conv("decoder", "1x96x60x80", "96x48x4x4", step=2, op="ConvTranspose"),
    conv("to an image", "1x48x120x160", "48x3x4x4", step=2, op="ConvTranspose"),
    conv("vocoder", "1x192x600", "192x96x16", step=8, op="ConvTranspose"),
    conv("to a waveform", "1x256x6000", "256x1x20", step=10, op="ConvTranspose"),
    conv("3-D", "1x32x20x20x20", "32x16x2x2x2", step=2, op="ConvTranspose"),
    Case("Conv, fed weights", "Conv(<1x128x40x40>, <128x128x3x3>)"),
]

IMAGES = [
    *(resize("doubling", MAPS, "1., 1, 2, 2", mode) for mode in ("nearest", "linear")),
    *(resize("shrinking", FRAME, "1., 1, .4, .4", mode) for mode in ("nearest", "linear", "cubic")),
    resize("antialiased", FRAME, "1., 1, .25, .25", "linear", ", antialias = 1"),
    resize("bytes", "<uint8 1x600x800x3 below 256>", "1., .5, .5, 1", "linear"),
    resize("volume", "<1x8x40x40x40>", "1., 1, 2, 2, 2", "linear"),
    pool("MaxPool", "heat map", "<1x1x600x800>", [7, 7]),
    pool("MaxPool", "halving", MAPS, [3, 3], step=2),
    pool("MaxPool", "audio", "<1x64x20000>", [4], step=4),
    pool("AveragePool", "halving", FRAME, [2, 2], step=2),
    pool("AveragePool", "box filter", "<1x3x300x400>", [9, 9]),
    Case(
        "Bytes to a normalised image",
        "planes = Transpose<perm = [0, 3, 1, 2]>(<uint8 1x600x800x3 below 256>);"
        "real = Cast<to = 1>(planes); scaled = Mul(real, <const 3x1x1>);"
        "Add(scaled, <const 3x1x1>)",
    ),
    *named(
        GridSample={"maps": f"({MAPS}, <1x120x160x2 below 1>)"},
        Pad={"reflecting": f'<mode = "reflect">({MAPS}, {{0, 0, 2, 2, 0, 0, 2, 2}})'},
        DepthToSpace={"maps": f"<blocksize = 4>({MAPS})"},
        GlobalAveragePool={"maps": f"({MAPS})"},
        InstanceNormalization={"maps": f"({MAPS}, <const 48>, <const 48>)"},
    ),
]

MOVES = named(
    Gather={
        "embeddings": "(<const 12000x256>, <int64 16x256 below 12000>)",
        "columns": f"<axis = 1>({SQUARE}, <int64 700 below 1100>)",
        "one coordinate": "<axis = 1>(<400000x4>, {=2})",
    },
    GatherElements={"rows": f"<axis = 1>({SQUARE}, <int64 900x800 below 1100>)"},
    GatherND={"pixels": f"({SQUARE}, <int64 150000x2 below 900>)"},
    ScatterElements={
        "messages": '<reduction = "add">(<4000x48>, <int64 30000x48 below 4000>, <30000x48>)'
    },
    TopK={
        "vocabulary": "(<1x128000>, {40})",
        "neighbours": "(<1500x1500>, {16})",
        "experts": "(<40000x8>, {2})",
        "best class": "<axis = 1>(<1x90x6000>, {1})",
    },
    NonZero={"mask": "(<bool 900x1100>)"},
    Compress={"rows": "<axis = 0>(<30000x48>, <bool 30000>)"},
    Concat={"corners": "<axis = 1>(<300000x2>, <300000x2>)", "maps": f"<axis = 1>({MAPS}, {MAPS})"},
    Tile={"anchors": "(<1200x1x4>, {1, 200, 1})"},
    Slice={"every other": f"({SQUARE}, {{1}}, {{1100}}, {{1}}, {{2}})"},
    Transpose={
        "matrix": f"({SQUARE})",
        "int64": f"({IDS})",
        "to pixels": f"<perm = [0, 2, 3, 1]>({FRAME})",
        "bytes to planes": "<perm = [0, 3, 1, 2]>(<uint8 1x600x800x3 below 256>)",
    },
)

REDUCTIONS = named(
    ArgMax={"classes": f"<axis = 1>({SEGMENTS})", "vocabulary": "<axis = 1>(<12x128000>)"},
    Softmax={"classes": f"<axis = 1>({SEGMENTS})", "pairs": "(<400000x2>)", "rows": f"({SQUARE})"},
    LayerNormalization={"tokens": "(<1500x768>, <const 768>)"},
    ReduceSum={
        "rows": f"({SQUARE}, {{1}})",
        "columns": f"({SQUARE}, {{0}})",
        "points": "(<400000x3>, {1})",
        "float64": f"({DOUBLES}, {{1}})",
        "int64": f"({IDS}, {{1}})",
    },
    ReduceMax={"boxes": "(<300000x4>, {1})", "int32": "(<int32 900x1100 below 5000>, {1})"},
    ReduceMean={"all but channels": "(<6x48x60x80>, {0, 2, 3})"},
    ReduceProd={"rows": "(<8000x120 below 3>, {1})"},
    ReduceL2={"rows": f"({SQUARE}, {{1}})"},
    CumSum={"rows": f"({SQUARE}, {{=1}})", "columns": f"({SQUARE}, {{=0}})"},
)

ELEMENTWISE = [
    *(
        Case(op, f"{op}({SQUARE})")
        for op in ("Atan", "Cos", "Erf", "Exp", "Sign", "Sin", "Softplus")
    ),
    *(Case(f"{op}, float64", f"{op}({DOUBLES})") for op in ("Exp", "Tanh")),
    *(Case(f"{op}, int64", f"{op}({IDS}, {{=11}})") for op in ("Add", "Div", "Equal", "Mul")),
    *named(
        Pow={"gamma": "(<900x1100 below 1>, {=0.45})"},
        Add={
            "offsets": "(<350000x3>, <const 3>)",
            "float16": "(<float16 990000>, <float16 990000>)",
        },
        Less={"threshold": f"({SQUARE}, {{=0.5}})"},
        Where={
            "mask": f"(<bool 900x1100>, {SQUARE}, {SQUARE})",
            "int64": f"(<bool 900x1100>, {IDS}, {{=0}})",
        },
        Cast={
            "to float16": f"<to = 10>({SQUARE})",
            "from float16": "<to = 1>(<float16 900x1100>)",
            "to bytes": "<to = 2>(<900x1100 below 255>)",
            "from int64": f"<to = 1>({IDS})",
        },
    ),
]

PRODUCTS = [
    *named(
        MatMul={
            "weights": "(<256x768>, <const 768x768>)",
            "two activations": "(<12x200x64>, <12x64x200>)",
            "a vector": "(<15000x512>, <512>)",
            "small matrices": "(<30000x3x3>, <30000x3x3>)",
            "points": "(<250000x3>, <3x3>)",
            "float64": "(<float64 400x300>, <const float64 300x500>)",
            "int32": "(<int32 300x300 below 20>, <const int32 300x300 below 20>)",
        },
        Einsum={"masks": '<equation = "qc,chw->qhw">(<120x192>, <192x60x80>)'},
    ),
    attention(1024, 1024, batch=1),
    attention(1, 2000, batch=1),
    attention(1, 200, batch=24),
    recurrent("LSTM", 4, steps=150, batch=1, hidden=320),
    recurrent("LSTM", 4, steps=60, batch=1, hidden=1024),
    recurrent("GRU", 3, steps=40, batch=24, hidden=192),
]

CHAINS = [
    between_convs(resize("doubling", "maps", "1., 1, 2, 2", "linear")),
    *(
        between_convs(
            resize(f"volume of {channels} channels", "maps", "1., 1, 2, 2, 2", "linear"),
            "1x4x40x40x40",
            channels,
        )
        for channels in (8, 32)
    ),
    between_convs(pool("MaxPool", "halving", "maps", [3, 3], step=2)),
    between_convs(pool("MaxPool", "pyramid", "maps", [9, 9])),
    between_convs(pool("AveragePool", "5x5", "maps", [5, 5])),
    between_convs(Case("Snake", "wave = Sin(maps); bump = Mul(wave, wave); Add(maps, bump)")),
    between_convs(
        Case("depthwise", "Conv<group = 48, dilations = [12, 12]>(maps, <const 48x1x3x3>)")
    ),
]

CASES = [*CONVOLUTIONS, *IMAGES, *MOVES, *REDUCTIONS, *ELEMENTWISE, *PRODUCTS, *CHAINS]
