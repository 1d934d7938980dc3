"""OrtValue and I/O binding, held against the original."""

import gc

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest

import onnxrun
from support import assert_close, assert_same, build, normal

Value = onnxrun.OrtValue
TWO = build("g (float[n,3] x) => (float[n,3] y, float[3,n] z) { y = Neg(x) z = Transpose(x) }")
X = normal(2, 3)


def same_on_both(program, check=assert_same):
    ours, theirs = program(onnxrun), program(onnxruntime)
    for actual, expected in zip(ours, theirs, strict=True):
        if isinstance(expected, np.ndarray):
            check(actual, expected)
        else:
            assert actual == expected


def session_of(ort, model=TWO):
    return ort.InferenceSession(model.SerializeToString())


def facts(value):
    names = """shape data_type element_type tensor_size_in_bytes device_name has_value is_tensor
        is_sparse_tensor is_tensor_sequence __dlpack_device__"""
    return [getattr(value, name)() for name in names.split()]


def address(array):
    return "cpu", 0, array.dtype, array.shape, array.ctypes.data


@pytest.mark.parametrize("code", "?bBhHiIlLefd")
@pytest.mark.parametrize("shape", [(), (2, 3), (0, 3)])
def test_a_value_describes_itself(code, shape):
    def program(ort):
        value = ort.OrtValue.ortvalue_from_numpy(np.ones(shape, code))
        made = ort.OrtValue.ortvalue_from_shape_and_type(shape, np.dtype(code).type)
        return [*facts(value), *facts(made), value.numpy().copy(), np.array(value, "d")]

    same_on_both(program)


@pytest.mark.parametrize("number", [*range(1, 8), *range(9, 14), *range(16, 21)])
def test_types_may_be_numbers_of_onnx(number):
    same_on_both(lambda ort: facts(ort.OrtValue.ortvalue_from_shape_and_type([2, 3], number)))


def test_bits_are_read_as_another_type():
    model = build("g (bfloat16[2,3] x) => (float[2,3] y) { y = Cast<to = 1>(x) }")
    bits = X.astype(ml_dtypes.bfloat16).view(np.uint16)

    def program(ort):
        value = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, onnx.TensorProto.BFLOAT16)
        return facts(value) + session_of(ort, model).run(None, {"x": value})

    same_on_both(program)


def test_a_value_shares_its_memory():
    def program(ort):
        array = np.zeros((2, 3), np.float32)
        value = ort.OrtValue.ortvalue_from_numpy(array)
        others = [ort.OrtValue.from_dlpack(x) for x in (array, array.__dlpack__(), value)]
        for count, each in enumerate([value, *others]):
            each.update_inplace(X + count)
            yield each.data_ptr() == array.ctypes.data
            yield array.copy()
        value.update_inplace(ort.OrtValue.ortvalue_from_numpy(X))
        yield np.from_dlpack(value).copy()

    same_on_both(program)


def test_a_value_keeps_a_capsule_s_memory_alive():
    value = Value.from_dlpack(np.full(2**22, 7).__dlpack__())
    gc.collect()
    assert (value.numpy() == 7).all()


def test_the_device():
    names = ("device_id", "device_type", "device_vendor_id", "device_mem_type")
    same_on_both(lambda ort: [getattr(ort.OrtDevice.make("cpu", 0), x)() for x in names])


def test_values_go_from_run_to_run():
    split = build("g (float[2,3] x) => (seq(float[?,3]) s) { s = SplitToSequence(x) }")
    join = build("g (seq(float[?,3]) s) => (float[?,?] y) { y = ConcatFromSequence<axis = 1>(s) }")
    empty = build("g () => (seq(int64[?]) s) { s = SequenceEmpty<dtype = 7>() }")

    def program(ort):
        x = ort.OrtValue.ortvalue_from_numpy(X)
        (items,) = session_of(ort, split).run_with_ort_values(None, {"x": x})
        (y,) = session_of(ort, join).run_with_ort_values(["y"], {"s": items})
        (none,) = session_of(ort, empty).run_with_ort_values(None, {})
        for each in (items, none):
            yield each.data_type(), each.element_type(), each.is_tensor(), each.is_tensor_sequence()
        yield from (y.numpy(), *session_of(ort).run(None, {"x": x}))

    same_on_both(program)


@pytest.mark.parametrize("how", ["array", "value", "address"])
def test_a_binding_reads_and_writes_the_memory_of_the_caller(how):
    def program(ort):
        session, x, y = session_of(ort), X.copy(), np.zeros_like(X)
        binding = session.io_binding() if how == "array" else ort.IOBinding(session)
        values = [ort.OrtValue.ortvalue_from_numpy(array) for array in (x, y)]
        binding.bind_output("z")
        if how == "address":
            binding.bind_input("x", "cpu", 0, onnx.TensorProto.FLOAT, x.shape, x.ctypes.data)
            binding.bind_output("y", *address(y))
        else:
            binding.bind_cpu_input("x", x) if how == "array" else binding.bind_ortvalue_input(
                "x", values[0]
            )
            binding.bind_ortvalue_output("y", values[1])
        yield [value.has_value() for value in binding.get_outputs()]
        for _ in range(2):
            x += 1
            binding.synchronize_inputs()
            session.run_with_iobinding(binding, ort.RunOptions())
            binding.synchronize_outputs()
            copies = binding.copy_outputs_to_cpu()
            yield from (y.copy(), *copies, binding.get_outputs()[0].numpy().copy())
            yield (
                binding.get_outputs()[1].data_ptr() == y.ctypes.data,
                np.shares_memory(copies[1], y),
            )
        binding.clear_binding_outputs()
        yield binding.get_outputs()
        binding.clear_binding_inputs()
        binding.bind_output("y")
        with pytest.raises(RuntimeError, match="x"):
            session.run_with_iobinding(binding)

    same_on_both(program)


def test_a_state_is_bound_as_input_and_as_output():
    model = build("g (float[2,3] past) => (float[2,3] present) { present = Add(past, w) }", w=X)

    def program(ort):
        session, state = session_of(ort, model), X.copy()
        binding = session.io_binding()
        binding.bind_input("past", *address(state))
        binding.bind_output("present", *address(state))
        for _ in range(3):
            session.run_with_iobinding(binding)
        return [state, binding.get_outputs()[0].data_ptr() == state.ctypes.data]

    same_on_both(program)


@pytest.mark.parametrize("filling", [0, 9])
def test_a_decoder_has_one_buffer_for_past_and_present(filling):
    cache = "float[1,2,8,16]"
    model = build(f"""g (float[1,n,64] q, float[1,n,32] k, float[1,n,32] v, {cache} past_k,
            {cache} past_v, int32[1] last, int32 total)
            => (float[1,n,64] y, {cache} present_k, {cache} present_v) {{
        y, present_k, present_v = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2>
            (q, k, v, past_k, past_v, last, total)
    }}""")

    def program(ort):
        session, total = session_of(ort, model), 0
        binding = session.io_binding()
        caches = {name: np.full((1, 2, 8, 16), filling, np.float32) for name in "kv"}
        for name, buffer in caches.items():
            binding.bind_input(f"past_{name}", *address(buffer))
            binding.bind_output(f"present_{name}", *address(buffer))
        for count in (3, 1, 1):
            total += count
            for seed, (name, width) in enumerate({"q": 64, "k": 32, "v": 32}.items()):
                binding.bind_cpu_input(name, normal(1, count, width, seed=10 * total + seed))
            binding.bind_cpu_input("last", np.int32([total - 1]))
            binding.bind_cpu_input("total", np.array(total, np.int32))
            binding.bind_output("y")
            session.run_with_iobinding(binding)
            yield binding.copy_outputs_to_cpu()[2]
            yield from (buffer.copy() for buffer in caches.values())

    same_on_both(program, assert_close)


def test_results_that_trade_places_with_the_feeds():
    model = build("g (float[2,3] a, float[2,3] b) => (c, d) { c = Identity(a) d = Identity(b) }")
    session, a, b = session_of(onnxrun, model), X.copy(), -X
    binding = session.io_binding()
    for feed, result, array in (("a", "d", a), ("b", "c", b)):
        binding.bind_cpu_input(feed, array)
        binding.bind_output(result, *address(array))
    session.run_with_iobinding(binding)
    assert_same([a, b], [-X, X])


def test_an_output_without_a_buffer_takes_any_shape():
    session = session_of(onnxrun)
    binding = session.io_binding()
    binding.bind_output("y", *address(X))
    binding.bind_output("y")
    for rows in (2, 0, 5):
        x = normal(rows, 3)
        binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data if rows else 0)
        session.run_with_iobinding(binding)
        assert_same(binding.copy_outputs_to_cpu(), [-x])


@pytest.mark.parametrize("is_fed", [False, True])
def test_a_buffer_of_another_shape_is_refused(is_fed):
    session, buffer = session_of(onnxrun), X.copy()
    binding = session.io_binding()
    binding.bind_cpu_input("x", buffer if is_fed else X)
    binding.bind_output("z", *address(buffer))
    with pytest.raises(onnxrun.Error, match=r"buffer for 'z'.*\[3, ?2\]"):
        session.run_with_iobinding(binding)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda s, b: Value.ortvalue_from_numpy(X, "cuda"), "no device 'cuda'"),
        (lambda s, b: Value.ortvalue_from_shape_and_type([1], 1, "cuda"), "no device 'cuda'"),
        (lambda s, b: onnxrun.OrtDevice.make("dml", 0), "no device 'dml'"),
        (lambda s, b: b.bind_input("x", "cuda", *address(X)[1:]), "no device 'cuda'"),
        (lambda s, b: b.bind_output("y", "cuda"), "no device 'cuda'"),
        (lambda s, b: Value.ortvalue_from_numpy([1.0]), "not a list"),
        (lambda s, b: Value.ortvalue_from_numpy(np.array(["a"])), "array of numbers"),
        (lambda s, b: Value.ortvalue_from_numpy(X.T).data_ptr(), "not contiguous"),
        (lambda s, b: Value.ortvalue_from_numpy(X).update_inplace(X[0]), r"from float32\[3\]"),
        (lambda s, b: Value.ortvalue_from_numpy(X).update_inplace(X > 0), "from bool"),
        (lambda s, b: Value.ortvalue_from_numpy_with_onnx_type(X, 16), "size differs"),
        (lambda s, b: Value.ortvalue_from_shape_and_type([-1], 1), "not the shape"),
        (lambda s, b: Value.ortvalue_from_shape_and_type(["n"], 1), "not the shape"),
        (lambda s, b: Value.ortvalue_from_shape_and_type([1], 99), "not a type"),
        (lambda s, b: Value.ortvalue_from_shape_and_type([1], object), "not a type"),
        (lambda s, b: Value.ortvalue_from_shape_and_type([2], 22), "packed int4"),
        (lambda s, b: Value.from_dlpack([1]), "not a DLPack tensor"),
        (lambda s, b: Value.from_dlpack(X.T.__dlpack__()), "contiguous"),
        (lambda s, b: s.run_with_ort_values(None, {"x": X}), "'x' needs an OrtValue"),
        (lambda s, b: b.bind_cpu_input("w", X), "no input 'w'"),
        (lambda s, b: b.bind_input("x", "cpu", 0, 1, [2, 3], 0), "not the address"),
        (lambda s, b: b.bind_ortvalue_output("y", Value.ortvalue_from_numpy(X.T)), "contiguous"),
        (lambda s, b: s.run_with_iobinding(b), "no output is bound"),
        (lambda s, b: s.run_with_iobinding({}), "needs an IOBinding"),
        (lambda s, b: onnxrun.IOBinding(None), "needs an InferenceSession"),
    ],
)
def test_mistakes_get_a_clear_error(mistake, message):
    session = session_of(onnxrun)
    with pytest.raises(onnxrun.Error, match=message):
        mistake(session, session.io_binding())


@pytest.mark.parametrize("ort", [onnxrun, onnxruntime])
def test_an_address_needs_a_type_and_a_shape(ort):
    with pytest.raises(ValueError, match="element_type"):
        session_of(ort).io_binding().bind_output("y", buffer_ptr=X.ctypes.data)
