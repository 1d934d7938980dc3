"""Array files, read and written by the command around a model that changes nothing."""

import io
import subprocess
import zipfile

import ml_dtypes
import numpy as np
import onnx
import pytest

from support import build, command

CUBE = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def npy(array, version=None):
    stream = io.BytesIO()
    np.lib.format.write_array(stream, np.asanyarray(array), version)
    return stream.getvalue()


def npz(*arrays, save=np.savez, **named):
    stream = io.BytesIO()
    save(stream, *arrays, **named)
    return stream.getvalue()


def with_header(text, payload=b""):
    return b"\x93NUMPY\1\0" + len(text).to_bytes(2, "little") + text.encode() + payload


def save_model(dtype, name="x"):
    model = build(f'g (float[] "{name}") => (y) {{ y = Identity("{name}") }}', opset=23)
    code = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    model.graph.input[0].type.tensor_type.elem_type = code
    onnx.save(model, "echo.onnx")


def run(folder, data, dtype=np.float32, name="x"):
    save_model(dtype, name)
    (folder / "data").write_bytes(data)
    return command("echo.onnx", "--input", "data", "--output", "y.npy")


def assert_reads(folder, data, expected, name="x"):
    process = run(folder, data, expected.dtype, name)
    assert (process.returncode, process.stderr) == (0, "")
    np.testing.assert_array_equal(np.load("y.npy"), expected, strict=True)


def refusal(folder, data):
    process = run(folder, data)
    assert process.returncode == 1
    assert process.stderr.startswith("error: 'data' ")
    return process.stderr


@pytest.mark.parametrize("code", "?bhiqBHIQefdFD")
@pytest.mark.parametrize("order", "<>")
def test_reads_each_type_in_either_byte_order(folder, code, order):
    array = (CUBE * (1 + 2j if code in "FD" else 1)).astype(code)
    assert_reads(folder, npy(array.astype(order + code)), array)


@pytest.mark.parametrize(
    "array",
    [CUBE.T, CUBE[:, ::2, ::-1], CUBE[0, 1, 2], CUBE[:, :0], CUBE.reshape(*[1] * 30, 24)],
    ids=["fortran", "strided", "scalar", "empty", "long header"],
)
def test_reads_each_shape_and_order(folder, array):
    assert_reads(folder, npy(array), array)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)], ids=str)
def test_reads_each_version(folder, version):
    assert_reads(folder, npy(CUBE, version), CUBE)


@pytest.mark.parametrize(
    "header",
    [
        "{'descr': '<f4', 'fortran_order': False, 'shape': (2L, 3L, 4L), }\n",
        '{"shape":(2,3,4,),"fortran_order":False,"descr":"=f4"}',
    ],
)
def test_reads_the_headers_of_other_writers(folder, header):
    assert_reads(folder, with_header(header, CUBE.tobytes()), CUBE)


def test_takes_any_non_zero_byte_for_true(folder):
    run(folder, npy(np.uint8([0, 1, 7]).view(bool)), bool)
    assert np.load("y.npy").tobytes() == b"\0\1\1"


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "int4"])
@pytest.mark.parametrize("save", [npy, npz])
def test_takes_anonymous_types_from_the_model(folder, name, save):
    array = np.array([1, -2, 3]).astype(getattr(ml_dtypes, name))
    assert run(folder, save(array), array.dtype).returncode == 0
    assert (folder / "y.npy").read_bytes().endswith(array.tobytes())


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("name", ["x", "serving/input:0", "输入", "x.npy"])
def test_reads_archives_by_key(folder, save, name):
    array = np.arange(300_000, dtype=np.float32)
    assert_reads(folder, npz(save=save, **{name: array}), array, name)


def test_reads_an_archive_that_was_streamed(folder):
    class Pipe(io.BytesIO):
        def seek(self, *_):
            raise OSError

    stream = Pipe()
    np.savez(stream, x=CUBE)
    assert zipfile.ZipFile(io.BytesIO(stream.getvalue())).infolist()[0].flag_bits & 8
    assert_reads(folder, stream.getvalue(), CUBE)


@pytest.mark.parametrize("raw", [False, True])
def test_reads_a_tensor_proto(folder, raw):
    values = CUBE.tobytes() if raw else CUBE.ravel()
    proto = onnx.helper.make_tensor("other", onnx.TensorProto.FLOAT, CUBE.shape, values, raw)
    assert_reads(folder, proto.SerializeToString(), CUBE)


def test_reads_from_a_pipe():
    save_model(np.float32)
    words = ["onnxrun", "echo.onnx", "--input", "/dev/stdin", "--output", "y.npy"]
    subprocess.run(words, input=npy(CUBE), check=True)
    np.testing.assert_array_equal(np.load("y.npy"), CUBE)


def test_writes_any_name_as_a_key():
    names = ["a/b:0", "../up", "输出", "dir/"]
    outputs = ", ".join(f'"{name}"' for name in names)
    onnx.save(build(f"g () => ({outputs}) {{}}", **dict.fromkeys(names, CUBE)), "names.onnx")
    assert command("names.onnx", "--output", "out.npz").returncode == 0
    with np.load("out.npz") as archive:
        assert list(archive) == names
        for name in names:
            np.testing.assert_array_equal(archive[name], CUBE)


def header_for(shape):
    return with_header(f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}}}")


def zipped(name, member):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, member)
    return stream.getvalue()


REFUSED = {
    "is an empty file": b"",
    "is not a .npy, .npz or TensorProto": b"1.0,2.0,3.0\n",
    "is an image": b"\x89PNG\r\n\x1a\n",
    "holds pickled Python objects": npy({"x": CUBE}),
    "holds a structured array": npy(np.zeros(2, "f4,i4")),
    "has NumPy type '<M8[s]'": npy(np.zeros(2, "M8[s]")),
    "holds anonymous 2-byte items": npy(np.zeros(2, ml_dtypes.bfloat16)),
    "unknown .npy version 9": npy(CUBE).replace(b"NUMPY\1", b"NUMPY\x09"),
    "has a damaged .npy header": header_for((-1,)),
    "claims the impossible shape": header_for((2**40, 2**40)),
    "takes 4000000000000 bytes, but 0 follow": header_for((10**12,)),
    "CRC error": npz(x=CUBE).replace(CUBE.tobytes(), CUBE[::-1].tobytes()),
    "is longer than its header says": zipped("x.npy", npy(CUBE) + bytes(10**6)),
    "member 'x' that is cut short": zipped("x.npy", header_for((10**8,))),
    "member 'data.pkl' that is not a .npy": zipped("data.pkl", b"\x80\2"),
}


@pytest.mark.parametrize("message", REFUSED)
def test_says_what_is_wrong_with_a_file(folder, message):
    assert message in refusal(folder, REFUSED[message])


@pytest.mark.parametrize("save", [npy, npz])
def test_says_that_a_file_is_cut(folder, save):
    data = save(CUBE)
    for length in [6, 9, 12, 60, 128, len(data) - 1]:
        assert "cut" in refusal(folder, data[:length])


@pytest.mark.parametrize("array", [np.array(["é", "abc"]), np.array([b"ab"])], ids=["U", "S"])
def test_recognises_text(folder, array):
    assert "needs float32, but got string" in run(folder, npy(array)).stderr
