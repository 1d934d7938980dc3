"""The file that `enable_profiling` asks for: events in the Trace Event Format, as JSON."""

import contextlib
import itertools
import json
import os
import threading
import time
import weakref
from datetime import datetime
from pathlib import Path
from typing import Any

from onnxrun._ort_options import CPU
from onnxrun._profile import Profile


class Trace:
    """Each run goes to the file at once, so a long trace takes no memory."""

    def __init__(self, prefix: str, start_ns: int) -> None:
        """Create the file. Its first event is the loading, from `start_ns` until now."""
        self.start_ns = start_ns
        loading = self._event("Session", "session_initialization", start_ns, time.time_ns())
        # Sessions that start in the same millisecond each get a file of their own.
        for milliseconds in itertools.count(start_ns // 10**6):
            second = datetime.fromtimestamp(milliseconds // 1000)
            self._name = f"{prefix}_{second:%Y-%m-%d_%H-%M-%S}_{milliseconds % 1000:03}.json"
            self._path = Path(self._name).absolute()
            with contextlib.suppress(FileExistsError), self._path.open("x") as file:
                file.write(f"[\n{loading}")
                break
        self._lock = threading.Lock()
        self._close = weakref.finalize(self, _close, self._path, os.getpid())
        self._process = os.getpid()

    def add(self, profile: Profile, start_ns: int, end_ns: int) -> None:
        """Record one run."""
        events = []
        for node in profile.nodes:
            begin = start_ns + round(node.start_seconds * 1e9)
            end = begin + round(node.seconds * 1e9)
            details = {"op_name": node.op, "provider": CPU, "kernel": node.kernel}
            events.append(self._event("Node", f"{node.name}_kernel_time", begin, end, **details))
        executed = start_ns + round(profile.seconds * 1e9)
        events.append(self._event("Session", "SequentialExecutor::Execute", start_ns, executed))
        events.append(self._event("Session", "model_run", start_ns, end_ns))
        with self._lock:
            if self.is_open():
                with self._path.open("a") as file:
                    file.writelines(f",\n{event}" for event in events)

    def is_open(self) -> bool:
        """The file belongs to the process that began it, and not to its forks."""
        return self._close.alive and self._process == os.getpid()

    def end(self) -> str:
        """Finish the file and give its name, or "" the second time."""
        if not self.is_open():
            return ""
        with self._lock:
            self._close()
        return self._name

    def _event(self, category: str, name: str, begin_ns: int, end_ns: int, **details: Any) -> str:
        begin, end = ((moment - self.start_ns) // 1000 for moment in (begin_ns, end_ns))
        where = {"cat": category, "pid": os.getpid(), "tid": threading.get_native_id()}
        when = {"dur": end - begin, "ts": begin, "ph": "X"}
        return json.dumps(where | when | {"name": name, "args": details})


def _close(path: Path, process: int) -> None:
    if process == os.getpid() and path.exists():
        with path.open("a") as file:
            file.write("\n]\n")
