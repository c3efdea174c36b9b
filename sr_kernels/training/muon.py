"""`torch.optim.Muon`, batched over matrices of equal shape."""

import math
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor


class BatchedMuon(torch.optim.Muon):
    """Has the state dict and hyperparameters of `torch.optim.Muon`, and computes in float32.

    On a CPU, the base class's bfloat16 loop over 46 small matrices takes a third as long as the backward pass.
    """

    def __init__(self, matrices: list[Tensor], lr: float, weight_decay: float = 0) -> None:
        super().__init__(matrices, lr, weight_decay)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        matrices_by_shape = defaultdict(list)
        for matrix in group["params"]:
            if matrix.grad is not None:
                matrices_by_shape[matrix.shape].append(matrix)
                if not self.state[matrix]:
                    self.state[matrix]["momentum_buffer"] = torch.zeros_like(matrix)
        for (row_count, column_count), matrices in matrices_by_shape.items():
            gradients, momenta = [m.grad for m in matrices], [self.state[m]["momentum_buffer"] for m in matrices]
            torch._foreach_lerp_(momenta, gradients, 1 - group["momentum"])
            nesterov = torch.stack(gradients).lerp_(torch.stack(momenta), group["momentum"])
            is_tall = row_count > column_count
            updates = _orthogonalize(nesterov.mT, group).mT if is_tall else _orthogonalize(nesterov, group)
            if group["weight_decay"]:
                torch._foreach_mul_(matrices, 1 - group["lr"] * group["weight_decay"])
            step_size = group["lr"] * math.sqrt(max(1, row_count / column_count))
            torch._foreach_add_(matrices, updates.unbind(), alpha=-step_size)


def _orthogonalize(matrices: Tensor, group: dict[str, Any]) -> Tensor:
    """Run Newton-Schulz iterations on a batch of wide matrices, which bring each singular value near 1."""
    a, b, c = group["ns_coefficients"]
    x = matrices / torch.linalg.matrix_norm(matrices, keepdim=True).clamp(min=group["eps"])
    for _ in range(group["ns_steps"]):
        gram = x @ x.mT
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=b, alpha=c), x, beta=a)
    return x
