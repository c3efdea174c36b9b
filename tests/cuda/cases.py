"""The cases of tests/ops/cases.py that the CUDA kernels take, and the layouts in which they take an image."""

import torch

from sr_kernels.runtime.kernel_sets import CudaKernelSet

from ..equivalence import assert_as_accurate
from ..ops.cases import CASES, FIRST_PER_OP
from ..ops.views import to_channels_last, to_strided, to_unaligned

DTYPES = (torch.float16, torch.bfloat16)


def is_supported(case):
    shape = (1, case.channels, 1, 1)
    kernel_sets = [kernel_set for kernel_set in case.op.kernel_sets if isinstance(kernel_set, CudaKernelSet)]
    return any(not kernel_set.get_unsupported_reason(shape, case.options) for kernel_set in kernel_sets)


CUDA_CASES = list(filter(is_supported, CASES))
FIRST_CUDA_CASES = list(filter(is_supported, FIRST_PER_OP))


def pad_with_nan(x, multiple):
    """Return a channels-last view whose pixels are `multiple` channels apart, with NaN between and around them."""
    batch, channels, height, width = x.shape
    storage = x.new_full((batch, height + 2, width + 2, (channels // multiple + 1) * multiple), torch.nan)
    return storage.permute(0, 3, 1, 2)[:, :channels, 1:-1, 1:-1].copy_(x)


LAYOUTS = {
    "contiguous": torch.Tensor.contiguous,
    "channels_last": to_channels_last,
    "padded_to_8": lambda x: pad_with_nan(x, 8),
    "padded_to_4": lambda x: pad_with_nan(x, 4),
    "unaligned": to_unaligned,
    "strided": to_strided,
    "transposed": lambda x: x.mT.contiguous().mT,
}


def run_case(case, inputs, device, dtype=torch.float16, layout="contiguous"):
    """Return the CUDA kernels' result on the CPU. Images are in `layout`."""
    x, named, options = inputs
    tensors = {name: tensor.to(device, dtype) for name, tensor in (named | {"x": x}).items()}
    tensors |= {name: LAYOUTS[layout](tensors[name]) for name in ("x", "image") if name in tensors}
    return case.run_all_steps(tensors, options, "gpu").cpu()


def check_case(case, inputs, device, dtype=torch.float16, layout="contiguous"):
    x, named, options = inputs
    rounded = {name: tensor.to(device, dtype) for name, tensor in (named | {"x": x}).items()}
    pytorch_result = case.run_all_steps(rounded, options, "reference").cpu()
    expected = case.run_all_steps({name: t.cpu().double() for name, t in rounded.items()}, options, "reference")
    assert_as_accurate(run_case(case, inputs, device, dtype, layout), pytorch_result, expected)
