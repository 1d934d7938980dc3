"""The tests of ONNX's own backend suite, as the installed package makes them."""

import warnings

import onnx.backend.test

import onnxrun.backend

# Making the runner makes the suite's data anew, and some of that overflows on purpose.
with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    GROUPS = onnx.backend.test.BackendTest(onnxrun.backend).test_cases
    NODE_CASES = {
        case.name: case for case in onnx.backend.test.loader.load_model_tests(kind="node")
    }
del GROUPS["OnnxBackendRealModelTest"]
CASES = {
    name.removeprefix("test_").removesuffix("_cpu"): group
    for group in GROUPS.values()
    for name in vars(group)
    if name.endswith("_cpu")
}
