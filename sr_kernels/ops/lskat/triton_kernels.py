"""FECAN's tail, proj_out(t * lska(t)) with t = gelu(proj_in(x)), from the dense and the separable kernels."""

import torch
from torch import Tensor

from ...runtime.signature import NamedTensors
from ...runtime.triton_launcher import LaunchContext
from ..conv2d.triton_kernels import launch_conv
from ..separable_dilated_conv.triton_kernels import launch_branches
from .signature import Options


def launch(context: LaunchContext, tensors: NamedTensors, options: Options, out: Tensor) -> None:
    x = tensors["x"]
    t = launch_conv(context, x, tensors, "proj_in", torch.empty_like(x), "gelu")
    launch_branches(context, t, tensors, (options,), out, prefix="lska.")
    attended = launch_conv(context, out, tensors, "lska.mix", torch.empty_like(x), "multiply", t)
    launch_conv(context, attended, tensors, "proj_out", out)
