"""Starts the command, which a wheel keeps inside the package."""

import os
import shutil
import signal
import sys
from pathlib import Path
from typing import NoReturn


def main() -> NoReturn:
    packaged = Path(__file__).with_name("onnxrun")
    command = packaged if packaged.exists() else shutil.which("onnxrun")
    if not command:
        sys.exit("error: the command onnxrun is not installed")
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and exec would keep that.
    os.execv(command, ["onnxrun", *sys.argv[1:]])


if __name__ == "__main__":
    main()
