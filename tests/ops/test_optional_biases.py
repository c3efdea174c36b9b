"""A bias of None means no bias, as in torch.nn.functional."""

import pytest
import torch
import torch.nn.functional as F

import sr_kernels as srk

from .cases import every_op

pytestmark = pytest.mark.usefixtures("kernels")


@every_op
@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_none_equals_a_zero_bias_forward_and_backward(case, backend):
    x, named, options = case.create_inputs(2, 5, 7)
    biases = {name: torch.zeros_like(named.pop(name)) for name in list(named) if name.endswith("bias")}
    inputs, results = [tensor.requires_grad_() for tensor in (x, *named.values())], []
    for tensors in (named | dict.fromkeys(biases), named | biases):
        y = case.run(x, tensors, options, backend)
        results.append([y, *torch.autograd.grad(y.square().sum(), inputs)])
    torch.testing.assert_close(*results, rtol=0, atol=0)


def create_calls():
    """Return, for each op with positional biases, a call without them and the same in torch.nn.functional."""
    mix, expand, gate = torch.randn(4, 4, 1, 1), torch.randn(8, 4, 1, 1), torch.randn(4, 1, 3, 3)
    passes = [torch.randn(4, 1, *size) for size in ((1, 3), (3, 1), (1, 3), (3, 1))]
    channel_weight, spatial_weight, norm_weight = torch.randn(3, 2, 1, 1)

    def compute_ffn(x):
        u, v = F.gelu(F.conv2d(x, expand)).chunk(2, dim=1)
        return F.conv2d(u * F.conv2d(v, gate, padding="same", groups=4), mix)

    def compute_passes(x):
        for weight, dilation in zip(passes, (1, 1, 2, 2), strict=True):
            x = F.conv2d(x, weight, padding="same", dilation=dilation, groups=4)
        return x

    def compute_attention(x):
        u, v = x.chunk(2, dim=1)
        logits = channel_weight * u.mean((2, 3), keepdim=True), spatial_weight * norm_weight * F.group_norm(v, 2)
        return torch.stack([u * logits[0].sigmoid(), v * logits[1].sigmoid()], dim=2).flatten(1, 2)

    gates = channel_weight.flatten(), None, spatial_weight.flatten(), None, norm_weight.flatten(), None
    return [
        (lambda x: srk.ops.conv2d(x, mix), lambda x: F.conv2d(x, mix)),
        (lambda x: srk.ops.concat_conv1x1(x.chunk(2, dim=1), mix), lambda x: F.conv2d(x, mix)),
        (lambda x: srk.ops.gated_ffn(x, expand, None, gate, None, mix, None), compute_ffn),
        (lambda x: srk.ops.separable_dilated_conv(x, passes, None, 2), compute_passes),
        (lambda x: srk.ops.separable_dilated_conv(x, passes, [None, torch.zeros(4), None, None], 2), compute_passes),
        (lambda x: srk.ops.shuffle_attention(x, 1, *gates), compute_attention),
    ]


@pytest.mark.parametrize("is_compiled", [False, True])
def test_public_functions_match_torch_functional(is_compiled):
    torch.compiler.reset()
    x = torch.randn(2, 4, 6, 7)
    for run_op, compute_expected in create_calls():
        function = torch.compile(run_op, fullgraph=True, backend="eager") if is_compiled else run_op
        with srk.use_backend("cpu"):
            torch.testing.assert_close(function(x), compute_expected(x), rtol=1e-5, atol=1e-4)


def test_a_weight_of_none_is_rejected():
    with pytest.raises(TypeError, match="spatial_weight must be a tensor"):
        srk.ops.shuffle_attention(torch.rand(2, 3, 3), 1, *[torch.ones(1)] * 2, None, *[torch.ones(1)] * 3)
