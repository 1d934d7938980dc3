"""Each broken model is held against the network that it was meant to be."""

import json

import numpy as np
import onnx
import pytest

import onnxrun
from broken import refusal, runs, variants
from differential import Draw, seeds
from support import assert_repairs, build, command, normal, saved


@pytest.mark.parametrize(
    ("declared", "shapes"),
    [
        ("b, t", [(2, 3), (1, 5)]),
        ("b, 7", [(2, 7), (1, 7)]),
        ("1, 7", [(1, 7)]),
        ("1, t", [(1, 4)]),
        ("3, 2", [(3, 2)]),
        ("b, h, w", [(2, 3, 4), (1, 1, 2)]),
        ("b, 1, 5, w", [(2, 1, 5, 3)]),
    ],
)
@pytest.mark.parametrize("tail", ["2, 3", "-1, 3"])
def test_zeros_are_read_against_the_shape_that_was_merged_away(tmp_path, declared, shapes, tail):
    zeros, kept = "0, " * len(shapes[0]), len(shapes[0])
    graph = f"""g (float[{declared}, 4] x) => (float[{declared}, 2, 3] y) {{
        rows = Reshape(x, @[-1, 4]) product = MatMul(rows, w) active = Tanh(product)
        {{{{ dense = Identity(active) | lead = Shape<end = {kept}>(x)
            sizes = Concat<axis = 0>(lead, @[6]) dense = Reshape(active, sizes) }}}}
        y = Reshape(dense, @[{zeros}{tail}]) }}"""
    models = variants(graph, w=normal(4, 6))
    assert_repairs(*models, runs(*[(*shape, 4) for shape in shapes]), tmp_path)


def test_several_merges_in_a_row_are_each_undone(tmp_path):
    graph = """g (float[b, t, 4] x) => (float[?, ?, ?, ?] y) {
        {{ r1 = Reshape(x, @[-1, 4]) m1 = MatMul(r1, w) | m1 = MatMul(x, w) }}
        h1 = Reshape(m1, @[0, 0, 2, 2]) s = Softmax(h1)
        {{ r2 = Reshape(s, @[-1, 4]) m2 = MatMul(r2, w) | r2 = Reshape(s, @[0, 0, 4])
           m2 = MatMul(r2, w) }}
        y = Reshape(m2, @[0, 0, 4, 1]) }"""
    assert_repairs(*variants(graph, w=normal(4, 4)), runs((2, 3, 4), (5, 1, 4)), tmp_path)


def test_a_target_that_runs_is_mended_if_the_output_says_so(tmp_path):
    graph = """g (float[b, t, 4] x) => (float[b, t, 4] y) {
        {{ rows = Reshape(x, @[-1, 4]) m = MatMul(rows, w) | m = MatMul(x, w) }}
        [restore] y = Reshape(m, @[0, 0, -1]) }"""
    broken, meant = variants(graph, w=normal(4, 4))
    assert [p.node for p in onnxrun.check(saved(broken, tmp_path)).problems] == ["restore"]
    assert_repairs(broken, meant, runs((2, 3, 4)), tmp_path)


def layout(rank, to_first):
    return [0, rank - 1, *range(1, rank - 1)] if to_first else [0, *range(2, rank), 1]


@pytest.mark.parametrize(("rank", "wrong"), [(5, 4), (3, 4), (4, 5), (6, 4), (5, 3), (4, 3)])
@pytest.mark.parametrize("blocks", [1, 3])
def test_layout_transposes_get_the_rank_of_their_data(tmp_path, rank, wrong, blocks):
    shape = [2, *range(4, rank + 2), 3]
    body = "v0 = Identity(x)"
    for i in range(blocks):
        body += f"""
        a{i} = Transpose<perm = {{{{{layout(wrong, True)}|{layout(rank, True)}}}}}>(v{i})
        b{i} = BatchNormalization(a{i}, any, any, any, positive)
        v{i + 1} = Transpose<perm = {{{{{layout(wrong, False)}|{layout(rank, False)}}}}}>(b{i})"""
    graph = f"g (float{shape} x) => (float{shape} v{blocks}) {{ {body} }}"
    models = variants(graph, any=normal(3), positive=1 + normal(3) ** 2)
    assert_repairs(*models, runs(shape), tmp_path)


def test_a_wrong_transpose_is_told_from_an_unusual_neighbour(tmp_path):
    # The neighbour was [0, 3, 1, 2, 4], and the 4-D [0, 3, 1, 2] was merged into it.
    graph = """g (float[2, 4, 5, 6, 3] x) => (float[2, 6, 4, 5, 3] y) {
        a = Transpose<perm = {{[0, 2, 3, 1]|[0, 4, 3, 1, 2]}}>(x)
        b = BatchNormalization(a, any, any, any, positive)
        y = Transpose<perm = {{[0, 2, 3, 1]|[0, 2, 3, 4, 1]}}>(b) }"""
    models = variants(graph, any=normal(3), positive=1 + normal(3) ** 2)
    assert_repairs(*models, runs((2, 4, 5, 6, 3)), tmp_path)


@pytest.mark.parametrize("batch", [1, 2, 3, 12])
@pytest.mark.parametrize("target", ["B, -1", "B, 12"])
@pytest.mark.parametrize("declared", ["n", "?", "B"])
def test_a_frozen_batch_before_a_dense_layer(tmp_path, batch, target, declared):
    graph = f"""g (float[n, 3, 4] x) => (float[{declared}, 5] y) {{
        flat = Reshape(x, {{{{@[{target}]|@[0, -1]}}}}) y = Gemm(flat, w) }}"""
    models = variants(graph.replace("B", str(batch)), w=normal(12, 5))
    assert_repairs(*models, runs((batch, 3, 4), (7, 3, 4)), tmp_path)


@pytest.mark.parametrize(("batch", "time"), [(1, 1), (1, 8), (2, 5), (4, 4), (2, 8)])
@pytest.mark.parametrize("length", ["T", "-1"])
def test_attention_does_not_mix_the_samples_of_a_batch(tmp_path, batch, time, length):
    graph = f"""g (float[b, t, 8] x) => (float[b, t, 8] y) {{
        h = Reshape(x, {{{{@[B, {length}, 2, 4]|@[0, 0, 2, 4]}}}})
        q = Transpose<perm = [0, 2, 1, 3]>(h) k = Transpose<perm = [0, 2, 3, 1]>(h)
        s = MatMul(q, k) p = Softmax(s) o = MatMul(p, q) m = Transpose<perm = [0, 2, 1, 3]>(o)
        j = Reshape(m, {{{{@[B, {length}, 8]|@[0, 0, 8]}}}}) y = Add(j, x) }}"""
    models = variants(graph.replace("B", str(batch)).replace("T,", f"{time},"))
    assert_repairs(*models, runs((batch, time, 8), (3, 6, 8)), tmp_path)


@pytest.mark.parametrize("batch", [1, 4])
@pytest.mark.parametrize("op", ["Expand", "Tile"])
def test_frozen_class_tokens(tmp_path, batch, op):
    sizes = f"{{{{@[{batch}, 1, 1]|sizes}}}}"
    graph = f"""g (float[n, 4, 3] x) => (float[?, 6, 3] y) {{
        {{{{| n = Shape<end = 1>(x) sizes = Concat<axis = 0>(n, @[1, 1]) }}}}
        a = {op}(first, {sizes}) b = {op}(second, {sizes}) y = Concat<axis = 1>(a, b, x) }}"""
    models = variants(graph, first=normal(1, 1, 3), second=normal(1, 1, 3, seed=1))
    assert_repairs(*models, runs((batch, 4, 3), (3, 4, 3)), tmp_path)


def test_one_constant_serves_a_frozen_and_a_sound_reshape(tmp_path):
    graph = """g (float[n, 6] x) => (float[n, 2, 3] y) <int64[3] shared = {1, 2, 3}> {
        bias = Reshape(b, shared) parts = Reshape(x, {{shared|@[0, 2, 3]}}) y = Add(parts, bias)
    }"""
    assert_repairs(*variants(graph, b=normal(6)), runs((4, 6)), tmp_path)


def test_the_batch_is_freed_where_the_weights_fix_the_image(tmp_path):
    graph = """g (float[n, 2, h, w] x) => (float[n, 5] y) {
        p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x)
        flat = Reshape(p, {{@[1, -1]|@[0, -1]}}) y = Gemm(flat, k) }"""
    models = variants(graph, k=normal(18, 5))
    assert_repairs(*models, runs((3, 2, 6, 6), (2, 2, 7, 6)), tmp_path)
    assert "(h//2)*(w//2) must be 9" in onnxrun.check(tmp_path / "fixed.onnx").rules


def test_a_frozen_reshape_inside_a_branch_and_a_loop(tmp_path):
    graph = """g (float[n, 2, 3] x) => (float[n, 6] y) {
        top = ReduceMax<keepdims = 0>(x) big = Greater(top, zero)
        flat = If(big) <then_branch = a () => (p) { p = Reshape(x, {{@[2, 6]|@[0, 6]}}) },
                        else_branch = b () => (q) { q = Flatten(x) }>
        y = Loop(two, yes, flat) <body = l (int64 i, bool go, float[?, ?] v) => (again, w) {
            again = Identity(go) r = Reshape(v, {{@[2, 3, 2]|@[0, 3, 2]}}) s = Softmax(r)
            w = Flatten(s) }> }"""
    models = variants(graph, zero=np.float32(0), two=2, yes=True)
    assert_repairs(*models, runs((2, 2, 3), (5, 2, 3)), tmp_path)


def test_faults_of_every_kind_at_once(tmp_path):
    graph = """g (float[b, t, 3] x) => (float[{{1, 7|b, 2, t, 3}}] y) {
        a = Transpose<perm = {{[0, 3, 1, 2]|[0, 2, 1]}}>(x)
        n = BatchNormalization(a, any, any, any, positive)
        c = Transpose<perm = {{[0, 2, 3, 1]|[0, 2, 1]}}>(n)
        {{ r = Reshape(c, @[10, 3]) m = MatMul(r, w) | m = MatMul(c, w) }}
        h = Reshape(m, @[0, 0, 2, 3])
        {{ y = If(one) <then_branch = p () => (u) { u = Transpose<perm = [0, 2, 1, 3]>(h) },
                        else_branch = q () => (v) { v = Gemm(h, w) }>
         | y = Transpose<perm = [0, 2, 1, 3]>(h) }} }"""
    models = variants(graph, any=normal(3), positive=1 + normal(3) ** 2, w=normal(3, 6), one=1)
    assert assert_repairs(*models, runs((2, 5, 3), (3, 4, 3)), tmp_path).remaining == []


@seeds(40)
def test_random_chains_of_frozen_reshapes(tmp_path, seed):
    """Axes are moved, merged and split. The sizes are primes, so no number is in doubt."""
    draw = Draw(seed)
    traced, other = {"n": 2, "t": 3, 5: 5, 7: 7}, {"n": 4, "t": 6, 5: 5, 7: 7}
    axes, bodies = [["n"], ["t"], [5, 7]], ["v0 = Relu(x)"] * 2
    for i in range(steps := draw.int(1, 6)):
        perm = draw.permutation(len(axes))
        parts = [part for axis in perm for part in axes[axis]]
        axes = [[parts[0]]]
        for part in parts[1:]:
            axes += [[]] * draw.flag()
            axes[-1] = [*axes[-1], part]
        for side, sizes in enumerate((traced, other)):
            target = [int(np.prod([sizes[part] for part in axis])) for axis in axes]
            bodies[side] += f""" t{i} = Transpose<perm = {perm}>(v{i})
                r{i} = Reshape(t{i}, @{target}) v{i + 1} = Softmax(r{i})"""
    open_sizes = ", ".join("?" * len(axes))
    graph = (
        f"g (float[N, T, 35] x) => (float[{open_sizes}] v{steps}) {{ {{{{{'|'.join(bodies)}}}}} }}"
    )
    broken, _ = variants(graph.replace("N, T", "2, 3"))
    _, meant = variants(graph.replace("N, T", "4, 6"))
    dynamic = {("x", 0): "n", ("x", 1): "t"}
    assert_repairs(broken, meant, runs((4, 6, 35)), tmp_path, dynamic=dynamic)


@pytest.mark.parametrize(
    ("signature", "body", "shape"),
    [
        (
            "[b, t, 8] x) => (float[b, u, 16]",
            "y = Reshape(x, {{@[3, 5, 16]|@[0, -1, 16]}})",
            (5, 14, 8),
        ),
        ("[b, t, 8] x) => (float[b, 4, 8]", "y = Reshape(x, {{@[2, 4, 8]|@[0, 4, 8]}})", (3, 4, 8)),
        (
            "[b, t, 8] x) => (float[b, 8]",
            "{{ r = Reshape(x, @[-1, 8]) c = Reshape(r, @[-1, 10, 8]) | c = Identity(x) }}"
            "y = ReduceMean<axes = [1], keepdims = 0>(c)",
            (5, 14, 8),
        ),
        (
            "[b, 4, t] x) => (float[b, u]",
            "p = MaxPool<kernel_shape = [3]>(x) y = Reshape(p, {{@[1, 20]|@[0, -1]}})",
            (2, 4, 11),
        ),
        ("[b, 6] x) => (float[b, 2]", "y = Slice(x, @[0, 0], {{@[1, 2]|@[9, 2]}})", (3, 6)),
        (
            "[b, 2, 4] x) => (float[b, 2, 8]",
            'y = Resize(x, "", "", {{@[1, 2, 8]|@[3, 2, 8]}})',
            (3, 2, 4),
        ),
        ("[b, 2] x) => (float[b, 2]", "y = Add(x, {{rows|row}})", (5, 2)),
        ("[b, 2] x) => (float[b, 2]", "s = Shape(x) y = Expand({{rows|row}}, s)", (5, 2)),
        (
            "[b, 2] x) => (float[b, 2]",
            "e = Expand({{rows, @[3, 2]|row, @[1]}}) y = Mul(x, e)",
            (5, 2),
        ),
    ],
)
def test_an_output_gets_the_size_that_its_name_promises(tmp_path, signature, body, shape):
    graph = f"g (float{signature} y) {{ {body} }}"
    models = variants(graph, row=normal(1, 2), rows=normal(1, 2).repeat(3, 0))
    assert_repairs(*models, runs(shape), tmp_path)


def test_a_condition_that_a_feed_may_override_stays(tmp_path):
    graph = """g (float[3] x, bool c) => (float[3] y) {
        y = If(c) <then_branch = a () => (p) { p = Neg(x) },
                   else_branch = b () => (q) { q = Abs(x) }> }"""
    assert_repairs(*variants(graph, c=True), [{"x": normal(3), "c": np.array(False)}], tmp_path)


def test_a_constant_float_condition_loses_its_invalid_branch(tmp_path):
    graph = """g (float[3] x) => (float[3] y) {
        {{ y = If(c) <then_branch = a () => (p) { p = Neg(x) },
                      else_branch = b () => (q) { q = Gemm(x, x) }> | y = Neg(x) }} }"""
    assert_repairs(*variants(graph, c=np.float32(1)), runs((3,)), tmp_path)


def test_a_condition_that_depends_on_data_is_cast_to_bool(tmp_path):
    graph = """g (float[3] x) => (float[3] y) {
        top = ArgMax<keepdims = 0>(x) {{ c = Identity(top) | c = Cast<to = 9>(top) }}
        y = If(c) <then_branch = a () => (p) { p = Neg(x) },
                   else_branch = b () => (q) { q = Abs(x) }> }"""
    feeds = [{"x": np.float32([3, -1, 2])}, {"x": np.float32([-1, 3, 2])}]
    assert_repairs(*variants(graph), feeds, tmp_path)


def test_freeing_an_axis_that_is_free_is_no_change(tmp_path):
    path = saved(build("g (float[n] x) => (float[n] y) { y = Neg(x) }"), tmp_path)
    assert onnxrun.repair(path, tmp_path / "out.onnx", dynamic={("x", 0): "n"}).changes == []


def test_a_condition_on_a_dynamic_size_stays(tmp_path):
    graph = """g (float[n] x) => (float[?] y) { count = Size(x) c = Equal(count, zero)
        y = If(c) <then_branch = a () => (p) { p = Identity(w) },
                   else_branch = b () => (q) { q = Abs(x) }> }"""
    assert_repairs(*variants(graph, zero=0, w=normal(2)), runs((0,), (3,)), tmp_path)


@pytest.mark.parametrize("wrong", ["float[1, 3]", "float[n, 9]", "float[0, -1]", "int64[n]"])
def test_wrong_annotations(tmp_path, wrong):
    info = f"{{{{{wrong}|float[n, 3]}}}}"
    graph = f"g (float[n, 3] x) => ({info} y) <{info} a> {{ a = Relu(x) y = Neg(a) }}"
    assert assert_repairs(*variants(graph), runs((4, 3)), tmp_path).remaining == []


@pytest.mark.parametrize(
    "body",
    [
        "flat = Reshape(x, @[1, -1]) y = Softmax(flat)",
        "rows = Reshape(x, @[-1, 4]) cube = Reshape(rows, @[0, 0, 1]) y = Flatten(cube)",
        "rows = Reshape(x, @[0, -1]) y = Expand(rows, @[1, 1])",
    ],
)
def test_a_sound_model_keeps_its_nodes(tmp_path, body):
    model, _ = variants(f"g (float[b, t, 4] x) => (float[?, ?] y) {{ {body} }}")
    assert_repairs(model, model, runs((2, 3, 4)), tmp_path)
    assert onnx.load(tmp_path / "fixed.onnx").graph.node == model.graph.node


def test_refuses_to_choose_between_repairs_that_differ(tmp_path):
    graph = "g (float[n, 4] x) => (float[?, ?, 4] y) { [lift] y = Reshape(x, @[1, 1, 4]) }"
    message = refusal(variants(graph)[0], tmp_path)
    assert "becomes [n, 1, 4]" in message
    assert "becomes [1, n, 4]" in message


def test_repairs_that_compute_the_same_are_no_conflict(tmp_path):
    graph = """g (float[n, 4] x) => (float[n, 4] y) {
        {{ r = Reshape(x, @[1, 1, 4]) s = Softmax(r) y = Reshape(s, @[1, 4])
        | y = Softmax(x) }} }"""
    assert_repairs(*variants(graph), runs((3, 4)), tmp_path)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("[bad] y = Reshape(x, @[0, 5])", "'bad' cannot turn"),
        ("[bad] y = MatMul(x, w)", "'bad' needs the inner sizes"),
        ("[bad] y = Concat<axis = 1>(x, w)", "n must be 2"),
        ("[bad] y = Mystery(x)", "does not support Mystery"),
    ],
)
def test_refuses_what_no_repair_fits(tmp_path, body, reason):
    model, _ = variants(f"g (float[n, 4] x) => (float[?, ?] y) {{ {body} }}", w=normal(2, 3))
    assert reason in refusal(model, tmp_path)


@pytest.mark.parametrize("body", ["y = Gather(x, @[1, 0])", "y = Add(x, w)"])
def test_refuses_to_free_an_axis_that_would_stay_frozen(tmp_path, body):
    model, _ = variants(f"g (float[2, 4] x) => (float[2, 4] y) {{ {body} }}", w=normal(2, 4))
    assert "only while n is 2" in refusal(model, tmp_path, dynamic={("x", 0): "n"})


FROZEN = (
    "g (float[1, 6] x) => (float[1, 2, 3] y) { s = Mul(x, w) [cut] y = Reshape(s, @[1, 2, 3]) }"
)


def test_the_command_prints_each_change_with_its_reason(tmp_path):
    path = saved(variants(FROZEN, w=normal(6))[0], tmp_path)
    before = path.read_bytes()
    done = command("repair", path, "--output", tmp_path / "out.onnx", "--dynamic", "x:0=batch")
    assert done.returncode == 0
    assert "Reshape 'cut': target [1, 2, 3] becomes [batch, 2, 3]\n  because tracing" in done.stdout
    assert path.read_bytes() == before
    done = command("repair", path, "--output", tmp_path / "out.onnx", "--dynamic=x:0=n", "--json")
    assert "cut" in [change["node"] for change in json.loads(done.stdout)["changes"]]


@pytest.mark.parametrize(
    ("flag", "status", "message"),
    [
        ("x=n", 2, "expected INPUT:AXIS=NAME"),
        ("x:a=n", 2, "expected INPUT:AXIS=NAME"),
        ("x:0=", 2, "expected INPUT:AXIS=NAME"),
        ("z:0=n", 1, "no input 'z'"),
        ("x:2=n", 1, "no axis 2"),
        ("x:0=?", 1, "cannot be the name"),
    ],
)
def test_the_command_refuses_a_bad_axis(tmp_path, flag, status, message):
    path = saved(variants(FROZEN, w=normal(6))[0], tmp_path)
    done = command("repair", path, "--output", tmp_path / "out.onnx", "--dynamic", flag)
    assert (done.returncode, message in done.stderr) == (status, True)


@pytest.mark.parametrize("output", ["model.onnx", "weights.bin", "link.onnx"])
def test_never_writes_over_the_original(tmp_path, output):
    model, _ = variants(FROZEN, w=normal(6))
    path = tmp_path / "model.onnx"
    onnx.save(model, path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    (tmp_path / "link.onnx").symlink_to(path)
    with pytest.raises(onnxrun.Error, match="never touches"):
        onnxrun.repair(path, tmp_path / output)
