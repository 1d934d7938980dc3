import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

_Path: TypeAlias = str | os.PathLike[str]
_Shape: TypeAlias = tuple[int | str | None, ...] | None
_Info: TypeAlias = tuple[str, str, _Shape, bool, bool, str | None]

_Axis: TypeAlias = tuple[str, int, str]
_Problem: TypeAlias = tuple[bool, str, str, tuple[str, ...]]
_Difference: TypeAlias = tuple[str, str, str, float, str]

def version() -> str: ...
def shapes(
    model: _Path, dims: dict[str, int], save: _Path | None, /
) -> tuple[list[_Axis], list[str], list[_Info], list[_Problem]]: ...
def check(model: _Path, dims: dict[str, int], /) -> tuple[list[_Problem], list[str]]: ...
def repair(
    model: _Path, output: _Path, dynamic: list[_Axis], /
) -> tuple[list[tuple[str, str, str]], list[_Problem], list[str]]: ...
def compare(
    model: _Path,
    feeds: Mapping[str, Any],
    other: _Path | None,
    options: Mapping[str, Any],
    tolerance: float,
    /,
) -> tuple[bool, list[_Difference], list[_Difference], int, list[str]]: ...

class Session:
    @staticmethod
    def from_file(path: _Path, options: Mapping[str, Any], /) -> Session: ...
    @staticmethod
    def from_bytes(
        model: bytes,
        external_data: dict[bytes, bytes],
        data_folder: _Path,
        options: Mapping[str, Any],
        /,
    ) -> Session: ...
    def files(self) -> tuple[bytes, dict[bytes, bytes]]: ...
    def metadata(self) -> tuple[str, str, int, str, str, str, dict[str, str]]: ...
    def declared_shapes(self) -> list[_Shape]: ...
    def release_memory(self) -> None: ...
    def inputs(self) -> list[_Info]: ...
    def outputs(self) -> list[_Info]: ...
    def overridable_weights(self) -> list[_Info]: ...
    def warnings(self) -> list[str]: ...
    def run(
        self,
        feeds: Mapping[str, Any],
        outputs: Sequence[str] | None,
        timeout: float | None,
        cancel: object,
        out: Mapping[str, Any] | None,
        profiles: list[Any] | None,
        /,
    ) -> dict[str, Any]: ...
    def run_tiled(
        self,
        feeds: Mapping[str, Any],
        outputs: Sequence[str] | None,
        tile: list[int],
        overlap: float,
        blend: str,
        argmax: bool,
        progress: object,
        timeout: float | None,
        cancel: object,
        out: Mapping[str, Any] | None,
        /,
    ) -> dict[str, Any]: ...

class Stream:
    def __init__(self, session: Session, carried: dict[str, str], /) -> None: ...
    def run(
        self, session: Session, feeds: Mapping[str, Any], timeout: float | None, cancel: object, /
    ) -> dict[str, Any]: ...
    def state(self) -> dict[str, Any]: ...
    def reset(self) -> None: ...
