"""Dotted state-dict names."""

from collections.abc import Mapping
from typing import TypeVar

T = TypeVar("T")


def add_prefix(prefix: str, items: Mapping[str, T]) -> dict[str, T]:
    return {f"{prefix}.{name}": item for name, item in items.items()}


def strip_prefix(prefix: str, items: Mapping[str, T]) -> dict[str, T]:
    """Invert `add_prefix`, and omit the items whose names lack `prefix`."""
    start = f"{prefix}."
    return {name[len(start) :]: item for name, item in items.items() if name.startswith(start)}
