"""Carries `replace_onnxruntime` into the processes that a program starts as workers.

The call travels in the pickles that start a worker. An environment variable would reach every other
program too, and would need a sitecustomize of its own.
"""

import multiprocessing
import sys
from multiprocessing import spawn
from pathlib import Path
from typing import Any

from onnxrun._ort_load import defaults

# A worker may be another Python, and gets its parent's sys.path only after this has run.
_IN_WORKER = """
import sys, warnings
own_path, sys.path = sys.path, path
try:
    from onnxrun import _ort_workers, replace_onnxruntime
except ImportError as error:
    warnings.warn(f"this worker cannot replace onnxruntime with onnxrun: {error}")
else:
    replace_onnxruntime(**options)
    again = _ort_workers._Replacement()
finally:
    sys.path = own_path
"""


class _Replacement:
    def __reduce__(self) -> tuple[Any, ...]:
        """It unpickles as one of its kind, for the worker's own workers."""
        path = [*sys.path, str(Path(__file__).parents[1])]
        names = {"code": _IN_WORKER, "path": path, "options": defaults, "again": None}
        return eval, ("exec(code) or again", names)


def reach_workers() -> None:
    """A fork needs nothing. Other workers unpickle a `_Replacement` before they import anything."""
    original = spawn.get_preparation_data

    def get_preparation_data(name: str) -> dict[str, Any]:
        return original(name) | {"onnxrun": _Replacement()}

    spawn.get_preparation_data = get_preparation_data
    # joblib prepares its workers itself. Each Process inherits these settings, as it does the key.
    vars(multiprocessing.current_process())["_config"]["onnxrun"] = _Replacement()
