"""Console output of the commands."""

import errno
import os
import sys
from typing import TextIO

from tqdm import tqdm

# A pipe without a reader (EINVAL on Windows), a terminal that has hung up, and a closed descriptor.
_CLOSED_STREAM_ERRNOS = (errno.EPIPE, errno.EINVAL, errno.EIO, errno.EBADF)


def escape_control_characters(text: object) -> str:
    """Return `text` as one line, so that a file name in it cannot move the cursor or fail to encode."""
    return "".join(c if c.isprintable() or c in "\u00a0\u200c\u200d\u202f\u3000" else repr(c)[1:-1] for c in str(text))


def open_missing_streams() -> None:
    """Open the null device for each output stream that was closed at startup, which Python sets to None."""
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, "w"))  # noqa: PTH123, SIM115


def print_message(message: object) -> None:
    _write_line(escape_control_characters(message), sys.stdout)


def print_error(message: object, severity: str = "error") -> None:
    _write_line(f"sr-kernels: {severity}: {escape_control_characters(message)}", sys.stderr)


def _write_line(line: str, stream: TextIO) -> None:
    """Write `line` above any progress bar. A closed `stream`, as after `| head`, does not stop the command."""
    encoding = stream.encoding or "utf-8"
    try:
        tqdm.write(line.encode(encoding, "backslashreplace").decode(encoding), file=stream)
        stream.flush()
    except OSError as error:
        if error.errno not in _CLOSED_STREAM_ERRNOS:
            raise
        # The buffer keeps the line, so the flush at exit would fail too.
        null_descriptor = os.open(os.devnull, os.O_WRONLY)
        if null_descriptor != stream.fileno():
            os.dup2(null_descriptor, stream.fileno())
            os.close(null_descriptor)
