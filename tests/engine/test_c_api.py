import subprocess

import onnxrun
from support import build, saved


def test_a_c99_program_runs_a_model(tmp_path):
    model = build(
        """g (float[n,2] x, string[2] words) => (y, same) <int64[1] four = {4}> {
            negated = Neg(x) positive = Relu(negated) y = Reshape(positive, four)
            same = Identity(words)
        }"""
    )
    done = subprocess.run(
        ["onnxrun_c_test", saved(model, tmp_path)],
        capture_output=True,
        encoding="utf-8",
        check=False,
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout == f"{onnxrun.__version__} y: 0 2 0 4 one twö\n"
