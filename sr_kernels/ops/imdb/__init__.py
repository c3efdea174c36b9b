"""The information multi-distillation block of IMDN and EIMDN, with either kind of stage and of attention."""

from types import ModuleType

from torch import Tensor

from ...runtime.cpu import CpuKernel
from ...runtime.op import Op
from ...runtime.signature import NamedTensors
from ..common.validation_inputs import keep_away_from_zero
from .reference import compute_reference
from .signature import Options, infer_signature


def _import_triton() -> ModuleType:
    from . import triton_kernels

    return triton_kernels


class _IMDB(Op[Options]):
    def adjust_validation_input(self, name: str, values: Tensor, for_gradient: bool) -> Tensor:
        if for_gradient and name.startswith("stages."):
            return keep_away_from_zero(name, values)
        if for_gradient and name == "proj_out.weight":
            return values * 32  # or the skip connection would dominate the gradient through the stages' small weights
        return values


OP = _IMDB(
    "imdb", Options, infer_signature, compute_reference, cpu_kernel=CpuKernel("imdb"), import_triton=_import_triton
)


def imdb(x: Tensor, weights: NamedTensors) -> Tensor:
    """Compute a block's output from its state dict, whose keys show the kind of its stages and of its attention."""
    options = Options(
        is_ghost="stages.0.primary.weight" in weights,
        is_coordinate="attention.expand_h.weight" in weights,
        hidden_channels=weights["attention.reduce.weight"].shape[0],
    )
    return OP(x, weights, options)
