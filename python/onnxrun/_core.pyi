import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from numpy.typing import ArrayLike, NDArray

_Path: TypeAlias = str | os.PathLike[str]
_Info: TypeAlias = tuple[str, str, tuple[int | str | None, ...] | None]

_Axis: TypeAlias = tuple[str, int, str]
_Problem: TypeAlias = tuple[bool, str, str, tuple[str, ...]]

def version() -> str: ...
def shapes(
    model: _Path, dims: dict[str, int], save: _Path | None, /
) -> tuple[list[_Axis], list[str], list[_Info], list[_Problem]]: ...
def check(model: _Path, dims: dict[str, int], /) -> tuple[list[_Problem], list[str]]: ...
def repair(
    model: _Path, output: _Path, dynamic: list[_Axis], /
) -> tuple[list[tuple[str, str, str]], list[_Problem]]: ...

class Session:
    @staticmethod
    def from_file(path: _Path, threads: int, optimize: bool, direct: bool, /) -> Session: ...
    @staticmethod
    def from_bytes(
        model: bytes, threads: int, optimize: bool, direct: bool, data_folder: _Path | None, /
    ) -> Session: ...
    def inputs(self) -> list[_Info]: ...
    def outputs(self) -> list[_Info]: ...
    def run(
        self, feeds: Mapping[str, ArrayLike], outputs: Sequence[str] | None, /
    ) -> dict[str, NDArray[Any]]: ...
