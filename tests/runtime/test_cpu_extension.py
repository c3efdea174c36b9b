"""The C++ kernels check the name of every argument against the signature."""

from itertools import combinations

import pytest
import torch
import torch.nn.functional as F

from sr_kernels.runtime import cpu_extension

from ..ops.cases import every_op

pytestmark = pytest.mark.usefixtures("kernels")

TENSOR_NAMES = ["x", "conv.weight", "conv.bias"]
OPTION_NAMES = ["out_channels", "kernel_size"]


def test_matching_signature_runs_kernel():
    x, weight, bias, out = torch.randn(1, 2, 4, 5), torch.randn(3, 2, 3, 3), torch.randn(3), torch.empty(1, 3, 4, 5)
    signature = cpu_extension.create_op_signature("conv2d", TENSOR_NAMES, OPTION_NAMES)
    cpu_extension.run_kernel(signature, [x, weight, bias, out], [*x.shape, 3, 3])
    torch.testing.assert_close(out, F.conv2d(x, weight, bias, padding=1))


@pytest.mark.parametrize(
    ("tensor_names", "option_names", "message"),
    [
        (["x", "conv.bias", "conv.weight"], OPTION_NAMES, "tensor 'conv.weight' at index 1, got 'conv.bias'"),
        (["x", "conv.weights", "conv.bias"], OPTION_NAMES, "tensor 'conv.weight' at index 1, got 'conv.weights'"),
        (["x", "conv", "conv.bias"], OPTION_NAMES, "tensor 'conv.weight' at index 1, got 'conv'"),
        (TENSOR_NAMES[:2], OPTION_NAMES, "tensor 'conv.bias' at index 2, got 'out'"),
        ([*TENSOR_NAMES, "out"], OPTION_NAMES, "no tensor at index 4, got 'out'"),
        (TENSOR_NAMES, OPTION_NAMES[::-1], "integer 'out_channels' at index 4, got 'kernel_size'"),
        (TENSOR_NAMES, OPTION_NAMES[:1], "integer 'kernel_size' at index 5, got no argument"),
        (TENSOR_NAMES, [*OPTION_NAMES, "dilation"], "no integer at index 6, got 'dilation'"),
    ],
)
def test_mismatched_signature_raises_before_writing(tensor_names, option_names, message):
    signature = cpu_extension.create_op_signature("conv2d", tensor_names, option_names)
    buffers = [torch.ones(1) for _ in range(len(tensor_names) + 1)]
    with pytest.raises(ValueError, match=f"conv2d: expected {message};.*install it again"):
        cpu_extension.run_kernel(signature, buffers, [1] * (4 + len(option_names)))
    assert torch.cat(buffers).eq(1).all()


@every_op
def test_swapping_any_two_tensors_raises(case, monkeypatch):
    run_kernel, recorded_launches = cpu_extension.run_kernel, []
    monkeypatch.setattr(cpu_extension, "run_kernel", lambda *arguments: recorded_launches.append(arguments))
    case.run(*case.create_inputs(1, 5, 7))
    [(signature, buffers, integers)] = recorded_launches
    for i, j in combinations(range(len(buffers)), 2):
        names = signature.buffer_names.split(" ")
        names[i], names[j] = names[j], names[i]
        with pytest.raises(ValueError, match=f"expected tensor '{names[j]}' at index {i}, got '{names[i]}'"):
            run_kernel(signature._replace(buffer_names=" ".join(names)), buffers, integers)
