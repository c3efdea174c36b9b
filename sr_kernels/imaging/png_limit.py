"""Pillow's limit on a compressed PNG chunk, 1 MB, which Photoshop's XMP blocks and large ICC profiles exceed."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from PIL import PngImagePlugin

_lock = threading.Lock()
_previous_limits: list[int] = []  # one for each active block, in any thread; the first is the application's


@contextmanager
def lift_png_chunk_limit() -> Iterator[None]:
    """Raise MAX_TEXT_CHUNK to Pillow's limit for all chunks together, and restore it when the last block exits.

    Pillow has no per-file setting, so other threads also see the raised limit while a block is active.
    """
    with _lock:
        _previous_limits.append(PngImagePlugin.MAX_TEXT_CHUNK)
        PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, PngImagePlugin.MAX_TEXT_MEMORY)
    try:
        yield
    finally:
        with _lock:
            PngImagePlugin.MAX_TEXT_CHUNK = _previous_limits.pop()
