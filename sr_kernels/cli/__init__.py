"""The `sr-kernels` program. Each command is the `run` function of the module with its name."""

import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module

from .messages import open_missing_streams, print_error
from .parser import build_parser


def main(argv: Sequence[str] | None = None) -> int:
    open_missing_streams()
    arguments = build_parser().parse_args(argv)
    try:
        with _exit_on_termination_signals(), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print_error(message, "warning")
            # Imported lazily, so that --help and usage errors do not wait for torch.
            exit_code: int = import_module(f".{arguments.command}", __name__).run(arguments)
            return exit_code
    except (OSError, ValueError, RuntimeError, FloatingPointError, MemoryError, ImportError) as error:
        print_error(error)
        return 1
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130


@contextmanager
def _exit_on_termination_signals() -> Iterator[None]:
    """Raise SystemExit on SIGTERM and SIGHUP, whose default action would skip the removal of temporary files."""
    is_main_thread = threading.current_thread() is threading.main_thread()  # no other thread may set a handler
    signals = [
        number
        for number in signal.Signals
        if is_main_thread and number.name in ("SIGTERM", "SIGHUP") and signal.getsignal(number) == signal.SIG_DFL
    ]
    for number in signals:
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        yield
    finally:
        for number in signals:
            signal.signal(number, signal.SIG_DFL)
