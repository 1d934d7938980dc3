import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from numpy.typing import ArrayLike, NDArray

_Path: TypeAlias = str | os.PathLike[str]
_Info: TypeAlias = tuple[str, str, tuple[int | str | None, ...] | None]

def version() -> str: ...

class Session:
    @staticmethod
    def from_file(path: _Path, threads: int, optimize: bool, /) -> Session: ...
    @staticmethod
    def from_bytes(
        model: bytes, threads: int, optimize: bool, data_folder: _Path | None, /
    ) -> Session: ...
    def inputs(self) -> list[_Info]: ...
    def outputs(self) -> list[_Info]: ...
    def run(
        self, feeds: Mapping[str, ArrayLike], outputs: Sequence[str] | None, /
    ) -> dict[str, NDArray[Any]]: ...
