"""ONNX Runtime's options and settings. Most have no meaning here, and are only kept."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from onnxrun._error import Error
from onnxrun._ort_value import OrtValue, contents

CPU = "CPUExecutionProvider"


class GraphOptimizationLevel(enum.IntEnum):
    """`ORT_DISABLE_ALL` turns every rewrite off, and each other level turns them all on."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    """Has no effect."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    """Has no effect."""

    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


class _Entries(dict[str, str]):
    def __missing__(self, key: str) -> str:
        raise RuntimeError(f"the options have no entry {key!r}")


@dataclass(slots=True, eq=False)
class SessionOptions:
    """The threads of one run, the level, the weights and the files to write have an effect."""

    intra_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    _entries: _Entries = field(default_factory=_Entries, repr=False)
    _initializers: dict[str, Any] = field(default_factory=dict, repr=False)
    _external_initializers: dict[str, Any] = field(default_factory=dict, repr=False)

    def __setstate__(self, state: tuple[None, dict[str, Any]]) -> None:
        SessionOptions.__init__(self, **state[1])  # Pickles of 0.1 lack the initializers.

    def add_initializer(self, name: str, ort_value: OrtValue) -> None:
        """Replace the weight of that name, in the models that have one. A session copies it."""
        self._initializers[name] = self._new_weight(name, ort_value)

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue]) -> None:
        """Replace weights that the model must have. Their files need not exist."""
        if len(names) != len(values):
            raise Error(f"there are {len(names)} names for {len(values)} initializers")
        for name, value in zip(names, values, strict=True):
            self._external_initializers[name] = self._new_weight(name, value)

    def _new_weight(self, name: str, value: OrtValue) -> Any:
        if name in self._initializers or name in self._external_initializers:
            raise Error(f"the options have an initializer {name!r} already", tensors=[name])
        contents(name, value)
        return value.numpy()

    def add_session_config_entry(self, key: str, value: str) -> None:
        """`onnxrun.backend` and `onnxrun.precision` set those options of `onnxrun.Session`.

        One more entry names the folder of external data. Those that ask for files get a warning.
        """
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        """The value that was added."""
        return self._entries[key]

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Has no effect: each run is planned for its own sizes."""

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        """Has no effect: each run is planned for its own sizes."""


@dataclass(slots=True, eq=False)
class RunOptions:
    """Setting `terminate` ends the runs that use these options. Nothing else has an effect."""

    terminate: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False
    _entries: _Entries = field(default_factory=_Entries, repr=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        """Has no effect."""
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        """The value that was added."""
        return self._entries[key]


def get_available_providers() -> list[str]:
    """The CPU is the only one."""
    return [CPU]


def get_all_providers() -> list[str]:
    """The CPU is the only one."""
    return [CPU]


def get_device() -> str:
    """Always "CPU"."""
    return "CPU"


def set_default_logger_severity(level: int) -> None:
    """Has no effect: onnxrun keeps no log."""


def set_default_logger_verbosity(level: int) -> None:
    """Has no effect: onnxrun keeps no log."""


def disable_telemetry_events() -> None:
    """Has no effect: onnxrun sends nothing."""
