"""Small models with control flow, for the race on a busy server."""

from __future__ import annotations

import onnx

HEADER = '<ir_version: 10, opset_import: ["": 17]>'
CONSTANTS = "<bool go = {1}, int64[1] zero = {0}, int64[1] one = {1}, float level = {0.9}>"

# Each goes over the rows of x, and does little else.
LOOPS = {
    "fills a sequence": """empty = SequenceEmpty<dtype = 1>()
        all = Loop<body = b (int64 i, bool more, seq(float[64]) items)
                => (bool again, seq(float[64]) longer) {
            again = Identity(more) row = Gather(x, i) item = Tanh(row)
            longer = SequenceInsert(items, item)
        }>(count, go, empty)
        y = ConcatFromSequence<axis = 0, new_axis = 1>(all)""",
    "slices by its index": """first = Slice(x, zero, one)
        y = Loop<body = b (int64 i, bool more, float[1, 64] state)
                => (bool again, float[1, 64] next) {
            again = Identity(more) start = Unsqueeze(i, zero) end = Add(start, one)
            row = Slice(x, start, end) sum = Add(row, state) next = Tanh(sum)
        }>(count, go, first)""",
}

# Each makes h@ of h#, and has at most four such tensors alive.
LAYERS = {
    "If": """h@ = If<
        then_branch = t () => (float[n, m] o#) {
            a# = Tanh(h#) b# = Mul(a#, level) o# = Add(h#, b#) },
        else_branch = e () => (float[n, m] p#) { p# = Neg(h#) }>(choice)""",
    "NonZero": """a# = Tanh(h#) s# = Gather<axis = 1>(a#, zero) c# = Greater(s#, level)
        n# = NonZero(c#) t# = Transpose(n#) j# = Slice(t#, zero, one, one) r# = GatherND(a#, j#)
        e# = Sin(r#) u# = ScatterND(a#, j#, e#) h@ = Add(h#, u#)""",
}


def model_of(signature: str, nodes: str) -> bytes:
    model = onnx.parser.parse_model(f"{HEADER} g {signature} {CONSTANTS} {{ {nodes} }}")
    return bytes(model.SerializeToString())


def loop_model(name: str) -> bytes:
    return model_of("(float[n, 64] x, int64 count) => (float[?, 64] y)", LOOPS[name])


def deep_model(name: str, depth: int) -> bytes:
    layers = (LAYERS[name].replace("#", str(i)).replace("@", str(i + 1)) for i in range(depth))
    return model_of(f"(float[n, m] h0, bool choice) => (float[n, m] h{depth})", " ".join(layers))
