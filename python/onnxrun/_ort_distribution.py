"""Answers the libraries that ask `importlib.metadata` whether ONNX Runtime is installed."""

import sys
from importlib import metadata
from pathlib import Path
from typing import Any


class _StandIn(metadata.Distribution):
    def __init__(self, version: str) -> None:
        self._version = version

    def read_text(self, filename: str) -> str | None:
        fields = f"Name: onnxruntime\nVersion: {self._version}\nSummary: onnxrun, standing in\n"
        return f"Metadata-Version: 2.1\n{fields}" if filename == "METADATA" else None

    def locate_file(self, path: Any) -> Any:
        return Path(__file__).parents[1] / path


class _Finder:
    def __init__(self, version: str) -> None:
        self._version = version

    def find_spec(self, *arguments: Any, **keywords: Any) -> None:
        return None

    def find_distributions(self, context: Any = None) -> list[metadata.Distribution]:
        # Only by name, so that no list of what is installed has it.
        is_asked = (getattr(context, "name", None) or "").lower() == "onnxruntime"
        return [_StandIn(self._version)] if is_asked else []


def claim_distribution(version: str) -> None:
    """The finder comes last, so an installed distribution still speaks for itself."""
    sys.meta_path.append(_Finder(version))
