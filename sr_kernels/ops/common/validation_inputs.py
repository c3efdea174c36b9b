"""Validation inputs for ops that are not smooth."""

from torch import Tensor


def keep_away_from_zero(name: str, values: Tensor) -> Tensor:
    """Scale a term of a LeakyReLU's input so that the bias dominates. Near zero, rounding decides the derivative."""
    return values.sign() if name.endswith("bias") else values / 8
