"""The module and inputs of each benchmark case. An op is timed through a module, which its baselines run unfused."""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import torch
from torch import nn

import sr_kernels as srk
from sr_kernels.models.fecan import LSKAT
from sr_kernels.models.hfem import HFEM
from sr_kernels.models.imdn import IMDB
from sr_kernels.ops.separable_dilated_conv.signature import PASS_NAMES

FECAN_CHANNELS = 42
IMDN_CHANNELS = 64


class SeparableDilatedConv(nn.Module):
    def __init__(self, channels):
        super().__init__()
        lska = srk.nn.LSKA(channels, 7, 9, 4)
        self.passes = nn.ModuleList(getattr(lska, name) for name in PASS_NAMES)

    def forward(self, x):
        weights, biases = zip(*((layer.weight, layer.bias) for layer in self.passes), strict=True)
        return srk.ops.separable_dilated_conv(x, weights, biases, 4)


class Head(nn.Conv2d):
    def __init__(self, channels):
        super().__init__(3, channels, 3, padding=1)

    def forward(self, x):
        return srk.ops.conv2d(x, self.weight, self.bias)


class Reconstruct(srk.models.FECAN):
    """The baselines receive the head's output as `shallow`, as they do in the network. The op recomputes it."""

    def forward(self, deep, image, shallow):
        if weights := self._head_tail_guard.get_fusible_weights(self, deep):
            return srk.ops.reconstruct(deep, image, weights, self.scale)
        return self._reconstruct(deep, shallow, image)


class ConcatConv1x1(nn.Conv2d):
    def __init__(self, channels):
        super().__init__(2 * channels, channels, 1)

    def forward(self, *parts):
        return srk.ops.concat_conv1x1(parts, self.weight, self.bias)


class Upsampler(srk.models.EIMDN):
    def forward(self, features, shallow):
        return self._reconstruct(features, shallow, self._head_tail_guard.get_fusible_weights(self, features))


class Layer(NamedTuple):
    create_module: Callable  # takes the channel count, and the scale for UPSAMPLING_CASES
    channel_count: int  # in the network that uses it
    input_kinds: tuple = ("features",)


OPS = {
    "separable_dilated_conv": Layer(SeparableDilatedConv, FECAN_CHANNELS),
    "shuffle_attention": Layer(lambda c: srk.nn.ShuffleAttention(c, 3), FECAN_CHANNELS),
    "gated_ffn": Layer(srk.nn.GatedFFN, FECAN_CHANNELS),
    "LSKA": Layer(lambda c: srk.nn.LSKA(c, 7, 9, 4), FECAN_CHANNELS),
    "ghost_conv": Layer(lambda c: srk.nn.GhostConv(c, c), IMDN_CHANNELS),
    "coordinate_attention": Layer(srk.nn.CoordinateAttention, IMDN_CHANNELS),
    "conv2d": Layer(Head, FECAN_CHANNELS, ("image",)),
    "hfem": Layer(lambda c: HFEM(c, 3), FECAN_CHANNELS),
    "lskat": Layer(LSKAT, FECAN_CHANNELS),
    "reconstruct": Layer(lambda c, scale: Reconstruct(scale, c, 0), FECAN_CHANNELS, ("features", "image")),
    "eimdb": Layer(lambda c: IMDB(c, srk.nn.GhostConv, srk.nn.CoordinateAttention), IMDN_CHANNELS),
    "imdb": Layer(IMDB, IMDN_CHANNELS),
    "concat_conv1x1": Layer(ConcatConv1x1, IMDN_CHANNELS, ("features", "features")),
    "refine_and_upsample": Layer(lambda c, scale: Upsampler(scale, c, 0, 0), IMDN_CHANNELS, ("features", "features")),
}
UPSAMPLING_CASES = ("reconstruct", "refine_and_upsample", *srk.list_models())


def build_case(
    name, batch_size, height, width, channel_count=None, scale=4, memory_format=torch.contiguous_format, backward=False
):
    """Return the module and inputs for an op or model. With `backward`, features require gradients; images do not."""
    layer = OPS.get(name) or Layer(lambda _, scale: srk.create_model(name, scale), 0, ("image",))
    channel_count = channel_count or layer.channel_count
    module = layer.create_module(*((channel_count, scale) if name in UPSAMPLING_CASES else (channel_count,))).eval()
    randomize_zero_parameters(module)
    size = height, width
    inputs = [
        torch.rand(batch_size, 3, *size) if kind == "image" else torch.randn(batch_size, channel_count, *size)
        for kind in layer.input_kinds
    ]
    if isinstance(module, Reconstruct):
        inputs.append(module.head.requires_grad_(False)(inputs[1]))  # the baselines compute no gradient for the head
    inputs = [x.contiguous(memory_format=memory_format).requires_grad_(backward and x.shape[1] != 3) for x in inputs]
    return (SummedOutputs(module) if backward and name not in OPS else module).to(memory_format=memory_format), inputs


def build_training_case(name):
    return build_case(name, 16, 48, 48, backward=True)


class SummedOutputs(nn.Module):
    """Sums the outputs that a training step computes: two for EIMDN, and one for the other models."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        return reduce(torch.add, self.model.outputs(x))


def randomize_zero_parameters(module):
    """An exporter or compiler would constant-fold an all-zero parameter, which a trained model does not have."""
    for parameter in module.parameters():
        if not parameter.any():
            nn.init.normal_(parameter)
