"""Score a data set of clips with Ray Data. Needs: pip install "ray[data]"

usage: python score_with_ray.py conv3d_batchnorm.onnx CLIPS.npy SCORES.npy
"""

import argparse
from typing import Any

import numpy as np
import ray
from numpy.typing import NDArray

import onnxrun

Batch = dict[str, NDArray[Any]]


class Scorer:
    """Each actor unpickles a Session of its own, and so needs no file."""

    def __init__(self, session: onnxrun.Session) -> None:
        self.session = session

    def __call__(self, batch: Batch) -> Batch:
        return {"id": batch["id"], **self.session.run({"clip": batch["clip"]})}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "clips", "scores"):
        parser.add_argument(name)
    parser.add_argument("--actors", type=int, default=1)
    parser.add_argument("--cpus", type=int, default=1, help="for each actor")
    options = parser.parse_args()

    # Ray only counts an actor's CPUs, and does not confine it to them.
    session = onnxrun.Session(options.model, threads=options.cpus)
    rows = [{"id": i, "clip": clip} for i, clip in enumerate(np.load(options.clips))]
    scored = ray.data.from_items(rows).map_batches(
        Scorer,
        fn_constructor_args=[session],
        compute=ray.data.ActorPoolStrategy(size=options.actors),
        num_cpus=options.cpus,
        batch_size=16,
    )
    in_order = sorted(scored.take_all(), key=lambda row: row["id"])
    np.save(options.scores, [row["scores"] for row in in_order])


if __name__ == "__main__":
    main()
