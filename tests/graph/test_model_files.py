"""Model files as exporters, caches and failed downloads leave them."""

import hashlib
import os
import pickle

import numpy as np
import onnx
import pytest

import onnxrun
from support import assert_close, build, load, normal, reference

W = np.float32([1, 2, 3])
FEEDS = {"x": np.float32([10, 20, 30])}


def adder(inputs="float[3] x", output="y"):
    return build(f"g ({inputs}) => ({output}) {{ inner = Add(x, w) y = Relu(inner) }}", w=W)


def external(location, **fields):
    """The bytes of a model whose weight is stored elsewhere."""
    model = adder()
    weight = model.graph.initializer[0]
    weight.ClearField("raw_data")
    weight.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": location, **fields}.items():
        weight.external_data.add(key=key, value=str(value))
    return model.SerializeToString()


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def assert_adds(session):
    np.testing.assert_array_equal(session.run(FEEDS)["y"], [11, 22, 33])


@pytest.mark.parametrize("one_file", [True, False])
def test_reads_the_external_data_that_onnx_writes(tmp_path, one_file):
    model = build(
        "g (float[3] x) => (y) { c = Constant<value = float {0}>() y = Sum(x, w, c) }",
        odd=np.uint8([1]),
        w=W,
    )
    model.graph.node[0].attribute[0].t.CopyFrom(onnx.numpy_helper.from_array(np.float32(0), "c"))
    onnx.save(
        model,
        tmp_path / "model.onnx",
        save_as_external_data=True,
        all_tensors_to_one_file=one_file,
        size_threshold=0,
        convert_attribute=True,
    )
    assert W.tobytes() not in (tmp_path / "model.onnx").read_bytes()
    assert_adds(onnxrun.Session(tmp_path / "model.onnx"))


@pytest.mark.parametrize("location", ["w..bin", "weights/w.bin", "./w.bin"])
def test_finds_data_beside_the_model_at_any_offset(tmp_path, location):
    write(tmp_path / location, b"x" + W.tobytes() + b"more")
    assert_adds(onnxrun.Session(write(tmp_path / "model.onnx", external(location, offset=1))))


def test_follows_the_links_of_the_hugging_face_cache(tmp_path):
    snapshot = tmp_path / "snapshots/main/onnx"
    snapshot.mkdir(parents=True)
    files = {"model.onnx": external("model.onnx_data"), "model.onnx_data": W.tobytes()}
    for blob, (name, data) in enumerate(files.items()):
        write(tmp_path / f"blobs/{blob}", data)
        (snapshot / name).symlink_to(f"../../../blobs/{blob}")
    assert_adds(onnxrun.Session(snapshot / "model.onnx"))


def cached(hub, repository, name, data, is_shared=True):
    """Files a download as huggingface_hub does. Only large ones go to the store that all share."""
    digest = hashlib.sha256(data).hexdigest()
    blob = hub / f"models--{repository}/blobs/{digest}"
    link = hub / f"models--{repository}/snapshots/main/{name}"
    write(hub / "blobs/.huggingface-shared-blobs", b"1\n")
    write(hub / f"blobs/{digest[:2]}/{digest}" if is_shared else blob, data)
    for folder in (blob.parent, link.parent):
        folder.mkdir(parents=True, exist_ok=True)
    if is_shared:
        blob.symlink_to(f"../../blobs/{digest[:2]}/{digest}")
    link.symlink_to(os.path.relpath(blob, link.parent))
    return link


@pytest.mark.parametrize("is_data_shared", [True, False])
@pytest.mark.parametrize("is_model_shared", [True, False])
def test_follows_links_into_the_store_that_repositories_share(
    tmp_path, is_model_shared, is_data_shared
):
    hub = tmp_path / "hub"
    cached(hub, "a--b", "onnx/w.bin", W.tobytes(), is_data_shared)
    path = cached(hub, "a--b", "onnx/model.onnx", external("w.bin"), is_model_shared)
    (tmp_path / "latest.onnx").symlink_to(path)
    assert_adds(pickle.loads(pickle.dumps(onnxrun.Session(path))))
    assert_adds(onnxrun.Session(tmp_path / "latest.onnx"))
    assert_adds(onnxrun.Session(external("w.bin"), data_folder=path.parent))
    for copy in (tmp_path / "fixed.onnx", path.with_name("fixed.onnx")):
        onnxrun.repair(path, copy)
        assert_adds(onnxrun.Session(copy))


@pytest.mark.parametrize(
    "location",
    [
        "../../../models--other--one/snapshots/main/w.bin",
        "../../../models--other--one/blobs/{digest}",
        "../../../blobs/{digest:.2}/{digest}",
        "../{digest:.2}/{digest}",
        "neighbour",
        "../../../../secret.bin",
        "link.bin",
    ],
)
def test_a_cached_model_reaches_no_data_but_its_own(tmp_path, location):
    hub = tmp_path / "hub"
    digest = cached(hub, "other--one", "w.bin", W.tobytes()).resolve().name
    path = cached(hub, "a--b", "model.onnx", external(location.format(digest=digest)))
    write(path.resolve().with_name("neighbour"), W.tobytes())
    path.with_name("link.bin").symlink_to(write(tmp_path / "secret.bin", W.tobytes()))
    with pytest.raises(onnxrun.Error, match="outside the model's folder"):
        onnxrun.Session(path)


def test_a_folder_without_the_mark_is_no_shared_store(tmp_path):
    cached(tmp_path, "a--b", "w.bin", W.tobytes())
    path = cached(tmp_path, "a--b", "model.onnx", external("w.bin"), is_shared=False)
    (tmp_path / "blobs/.huggingface-shared-blobs").unlink()
    with pytest.raises(onnxrun.Error, match="outside the model's folder"):
        onnxrun.Session(path)


def test_reads_data_with_several_hard_links(tmp_path):
    (tmp_path / "w..bin").hardlink_to(write(tmp_path / "store/blob", W.tobytes()))
    assert_adds(onnxrun.Session(write(tmp_path / "model.onnx", external("w..bin"))))


def test_finds_data_beside_the_target_of_a_linked_model(tmp_path):
    write(tmp_path / "v2/w.bin", W.tobytes())
    (tmp_path / "latest.onnx").symlink_to(write(tmp_path / "v2/model.onnx", external("w.bin")))
    assert_adds(onnxrun.Session(tmp_path / "latest.onnx"))


@pytest.mark.parametrize(
    "location", ["../w.bin", "../model2/w.bin", "{root}/w.bin", "link.bin", "up/w.bin"]
)
def test_refuses_data_outside_the_models_folder(tmp_path, location):
    write(tmp_path / "w.bin", W.tobytes())
    write(tmp_path / "model2/w.bin", W.tobytes())
    path = write(tmp_path / "model/model.onnx", external(location.format(root=tmp_path)))
    (tmp_path / "model/link.bin").symlink_to("../w.bin")
    (tmp_path / "model/up").symlink_to("..")
    with pytest.raises(onnxrun.Error, match="outside the model's folder"):
        onnxrun.Session(path)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"location": "gone.bin"}, "is stored in 'gone.bin', but there is no such file"),
        ({"offset": 4}, "takes 12 bytes from offset 4 of 'w.bin', which has only 12"),
        ({"offset": 2**64 - 1}, "is cut short"),
        ({"offset": -1}, "has '-1' as the offset"),
        ({"length": 8}, "takes 12 bytes, but has 8"),
    ],
)
def test_names_the_weight_whose_data_is_wrong(tmp_path, fields, message):
    write(tmp_path / "w.bin", W.tobytes())
    with pytest.raises(onnxrun.Error, match=f"^weight 'w' .*{message}"):
        onnxrun.Session(write(tmp_path / "model.onnx", external(**{"location": "w.bin", **fields})))


@pytest.mark.parametrize("kind", ["a Git LFS pointer", "an HTML page"])
def test_does_not_take_a_failed_download_for_weights(tmp_path, kind):
    write(tmp_path / "w.bin", FOREIGN[kind])
    with pytest.raises(onnxrun.Error, match=f"'w.bin', which is {kind}"):
        onnxrun.Session(write(tmp_path / "model.onnx", external("w.bin")))


def test_bytes_need_a_folder_for_their_external_data(tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path / "w.bin", W.tobytes()).parent)
    with pytest.raises(onnxrun.Error, match="no folder for external data"):
        onnxrun.Session(external("w.bin"))
    assert_adds(onnxrun.Session(external("w.bin"), data_folder="."))


@pytest.mark.parametrize("name", ["model.onnx", "w.bin"])
def test_a_changed_file_spoils_no_run_and_is_not_read_again(tmp_path, name):
    write(tmp_path / "w.bin", W.tobytes())
    session = onnxrun.Session(write(tmp_path / "model.onnx", external("w.bin")))
    write(tmp_path / name, bytes(16))
    assert_adds(session)
    with pytest.raises(onnxrun.Error, match=f"{name}' has changed"):
        session.run(FEEDS, ["inner"])


def test_reads_the_model_again_from_another_working_directory(tmp_path, monkeypatch):
    write(tmp_path / "model/w.bin", W.tobytes())
    monkeypatch.chdir(write(tmp_path / "model/model.onnx", external("w.bin")).parent)
    session = onnxrun.Session("model.onnx")
    monkeypatch.chdir(tmp_path)
    np.testing.assert_array_equal(session.run(FEEDS, ["inner"])["inner"], [11, 22, 33])


def test_a_weight_that_is_listed_as_an_input_needs_no_feed_but_takes_one():
    session = load(adder("float[3] w, float[3] x"))
    assert [info.name for info in session.inputs] == ["x"]
    np.testing.assert_array_equal(session.run({**FEEDS, "w": -W})["y"], [9, 18, 27])
    assert_adds(session)
    with pytest.raises(onnxrun.Error, match="nothing was given for input 'x'"):
        session.run({"w": W})


def test_any_other_weight_takes_no_feed():
    with pytest.raises(onnxrun.Error, match="no input 'w'"):
        load(adder()).run({**FEEDS, "w": W})


@pytest.mark.parametrize("indices", [[0, 2], [[0], [2]]], ids=["flat", "coordinates"])
def test_reads_sparse_weights(indices):
    model = build("g () => (y) { y = Neg(w) }")
    tensor = onnx.numpy_helper.from_array
    model.graph.sparse_initializer.add(
        values=tensor(W[:2], "w"), indices=tensor(np.int64(indices)), dims=[3]
    )
    np.testing.assert_array_equal(load(model).run({})["y"], [-1, 0, -2])


@pytest.mark.parametrize("declared", ["float[]", "float[?]", "float[0]", "float[-1]"])
def test_an_input_of_undeclared_size_takes_any(declared):
    assert_adds(load(adder(f"{declared} x")))


@pytest.mark.parametrize("declared", ["float[7]", "float[3,1]", "int64[3]", "float"])
def test_wrong_annotations_change_nothing(declared):
    model = adder(output=f"{declared} y")
    for name in ("x", "w", "inner", "stale"):
        model.graph.value_info.add(name=name, type=model.graph.output[0].type)
    session = load(model)
    assert session.outputs == [onnxrun.TensorInfo("y", "float32", (3,))]
    assert_adds(session)


def test_axes_with_one_name_may_differ():
    session = load(build("g (float[n] a, float[n] b) => (y) { y = Concat<axis = 0>(a, b) }"))
    np.testing.assert_array_equal(session.run({"a": W, "b": W[:1]})["y"], [1, 2, 3, 1])


def test_refuses_a_model_that_is_cut_anywhere():
    data = adder().SerializeToString()
    for length in range(1, len(data)):
        with pytest.raises(onnxrun.Error, match="cut short"):
            onnxrun.Session(data[:length])


def test_a_damaged_model_runs_or_raises_an_error():
    data = adder().SerializeToString()
    kinds = set()
    for position in range(len(data)):
        for bit in range(8):
            damaged = bytearray(data)
            damaged[position] ^= 1 << bit
            try:
                onnxrun.Session(damaged, threads=1).run(FEEDS)
            except onnxrun.Error as error:
                kinds.add(error.kind)
    assert kinds >= {"file", "model", "unsupported", "argument"}


FOREIGN = {
    "an empty file": b"",
    "a Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\n",
    "an HTML page": b"\xef\xbb\xbf\r\n\n  <!DocType html><title>404</title>",
    "a gzip or tar archive": b"\x1f\x8b\x08" + bytes(7),
    "a safetensors file": b'\x08\0\0\0\0\0\0\0{"w":{}}',
    "a zip archive": b"PK\3\4" + bytes(26),
    "a Python pickle": pickle.dumps({"w": 1}, protocol=4),
    "a NumPy array": b"\x93NUMPY\1\0",
    "a TensorFlow Lite model": b"\x1c\0\0\0TFL3",
}


@pytest.mark.parametrize("kind", FOREIGN)
def test_says_what_a_foreign_file_is(tmp_path, kind):
    with pytest.raises(onnxrun.Error, match=f"model.onnx' is {kind}.*, not an ONNX model"):
        onnxrun.Session(write(tmp_path / "model.onnx", FOREIGN[kind]))


def test_points_a_file_of_2_gibibytes_to_external_data(tmp_path):
    with (tmp_path / "model.onnx").open("wb") as file:
        file.truncate(2**31)
    with pytest.raises(onnxrun.Error, match="2 GiB; save its weights as external data"):
        onnxrun.Session(tmp_path / "model.onnx")


@pytest.mark.filterwarnings("error")
def test_runs_what_only_the_checker_of_onnx_refuses():
    nodes = "a = LayerNormalization(x, w) y = com.microsoft.Gelu(a)"
    model = build(f"g (float[2,3] x) => (y) {{ {nodes} }}", w=normal(3))
    feeds = {"x": normal(2, 3)}
    expected = reference(model, feeds)["y"]
    model.graph.name, model.ir_version, model.opset_import[0].version = "", 3, 11
    del model.opset_import[1]
    assert_close(load(model).run(feeds)["y"], expected)


def test_says_why_a_path_cannot_be_read(tmp_path):
    for path, reason in {tmp_path: "Is a directory", tmp_path / "gone": "No such file"}.items():
        with pytest.raises(onnxrun.Error, match=reason) as caught:
            onnxrun.Session(path)
        assert caught.value.kind == "file"


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("shift", ["", "a", "ab", "abc"])
def test_large_weights_are_read_at_any_offset_and_outlive_their_file(tmp_path, external, shift):
    graph = """g (float[1, 96, 3, 3] x, int64[2] i) => (a, b, c, d) {
        conv = Conv(x, w) a = BatchNormalization(conv, each, each, each, each)
        b = ConvTranspose(x, w) c = Gather(table, i) e = Exp(table) d = MatMul(table, e) }"""
    model = build(graph, w=normal(96, 96, 2, 2), table=normal(128, 128), each=1 + normal(96) ** 2)
    model.producer_name = shift
    feeds = {"x": normal(1, 96, 3, 3), "i": np.int64([127, 0])}
    expected = reference(model, feeds)
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=external, location="w.bin")
    sessions = [onnxrun.Session(tmp_path / "m.onnx", optimize=flag) for flag in (True, False)]
    for path in tmp_path.iterdir():
        path.write_bytes(b"")
    for session in sessions:
        for name, actual in session.run(feeds).items():
            assert_close(actual, expected[name])
