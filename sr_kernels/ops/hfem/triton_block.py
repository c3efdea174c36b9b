"""An HFEM on whole images: the statistics, then the transform."""

import torch
from torch import Tensor

from ...runtime.signature import NamedTensors
from ...runtime.triton_launcher import LaunchContext
from .signature import BlockOptions
from .triton_statistics import launch_statistics
from .triton_transform import get_unsupported_reason as get_unsupported_reason
from .triton_transform import launch_transform


def launch(context: LaunchContext, tensors: NamedTensors, options: BlockOptions, out: Tensor) -> None:
    x = tensors["x"]
    batch_size, channel_count, height, _ = x.shape
    statistics = x.new_empty((batch_size, height, 3, channel_count // 2), dtype=torch.float32)
    launch_statistics(context, tensors, options.groups, statistics)
    launch_transform(context, tensors, statistics, options.branches, out, halo_top=0)
