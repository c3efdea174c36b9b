"""Warnings that name the file being processed. Python shows equal warnings once, so a batch needs distinct ones."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

_source_path: ContextVar[Path | None] = ContextVar("source_path", default=None)


@contextmanager
def set_source_path(path: Path) -> Iterator[None]:
    """Set the file that `warn_about_source` names, in this block and thread."""
    token = _source_path.set(path)
    try:
        yield
    finally:
        _source_path.reset(token)


def warn_about_source(message: str) -> None:
    path = _source_path.get()
    warnings.warn(f"{path}: {message}" if path else message, stacklevel=3)
