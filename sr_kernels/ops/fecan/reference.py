"""The PyTorch code that specifies `fecan`."""

from torch import Tensor

from ...runtime.signature import NamedTensors
from ..common.layers import conv
from ..common.names import strip_prefix
from ..hfem.reference import compute_block
from ..hfem.signature import BlockOptions
from ..lskat.reference import compute_reference as compute_tail
from ..reconstruct.reference import compute_reference as reconstruct_image
from ..reconstruct.signature import Options as ReconstructOptions
from .signature import Options


def compute_reference(x: Tensor, tensors: NamedTensors, options: Options) -> Tensor:
    features, block_options = conv(x, tensors, "head"), BlockOptions(options.groups, options.branches)
    for i in range(options.block_count):
        features = compute_block(features, strip_prefix(f"blocks.{i}", tensors), block_options)
    features = compute_tail(features, strip_prefix("tail", tensors), options.tail)
    return reconstruct_image(features, {**tensors, "image": x}, ReconstructOptions(x.shape[1], options.scale))
