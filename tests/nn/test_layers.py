import pytest
import torch
import torch.nn.functional as F

import sr_kernels as srk
from sr_kernels.models.hfem import HFEM
from sr_kernels.models.imdn import IMDB

from ..equivalence import assert_module_matches, randomize_parameters

LAYERS = {
    "LSKA": (lambda: srk.nn.LSKA(12, 5, 7, 3), ["separable_dilated_conv", "conv2d"]),
    "ShuffleAttention": (lambda: srk.nn.ShuffleAttention(12, 2), ["shuffle_attention"]),
    "ChannelNorm": (lambda: srk.nn.ChannelNorm(12), []),
    "HFEM": (lambda: HFEM(12, 2), ["hfem_block"]),
    "GatedFFN": (lambda: srk.nn.GatedFFN(12), ["gated_ffn"]),
    "GhostConv": (lambda: srk.nn.GhostConv(12, 18), ["ghost_conv"]),
    "CoordinateAttention": (lambda: srk.nn.CoordinateAttention(12, 4), ["coordinate_attention"]),
    "IMDB": (lambda: IMDB(12), ["imdb"]),
}


@pytest.mark.parametrize("shape", [(2, 12, 19, 33), (12, 1, 1)])
@pytest.mark.parametrize("name", LAYERS)
def test_fused_layer_matches_its_submodules(name, shape, launches):
    create_layer, kernels = LAYERS[name]
    assert_module_matches(randomize_parameters(create_layer()), torch.randn(shape))
    assert launches == kernels


def test_shuffle_attention_channel_by_channel():
    layer, x = randomize_parameters(srk.nn.ShuffleAttention(12, 2)).double(), torch.randn(2, 12, 5, 4).double()
    # Two groups of six. Channels 0-2 and 6-8 are gated by their means, and the shuffle interleaves 0-5 with 6-11.
    for index, channel in enumerate([0, 6, 1, 7, 2, 8, 3, 9, 4, 10, 5, 11]):
        plane, i = x[:, channel], channel % 3
        if channel % 6 < 3:
            logit = layer.channel_weight[i] * plane.mean((1, 2), keepdim=True) + layer.channel_bias[i]
        else:
            normalized = F.layer_norm(plane, (5, 4), eps=1e-5) * layer.norm.weight[i] + layer.norm.bias[i]
            logit = layer.spatial_weight[i] * normalized + layer.spatial_bias[i]
        torch.testing.assert_close(layer(x)[:, index], plane * logit.sigmoid())


def test_coordinate_attention_at_one_pixel():
    layer, x = randomize_parameters(srk.nn.CoordinateAttention(16)), torch.randn(16, 5, 7)

    def compute_gate(expand, line):
        return expand(F.hardswish(layer.reduce(line.mean(1).view(-1, 1, 1)))).sigmoid().flatten()

    expected = x[:, 1, 4] * compute_gate(layer.expand_h, x[:, 1]) * compute_gate(layer.expand_w, x[:, :, 4])
    torch.testing.assert_close(layer(x)[:, 1, 4], expected)


def test_shuffle_attention_starts_as_a_constant_gate():
    x = torch.randn(1, 2, 3, 3)
    torch.testing.assert_close(srk.nn.ShuffleAttention(2, 1)(x), x * torch.tensor(1.0).sigmoid())


@pytest.mark.parametrize(
    ("create_layer", "message"),
    [
        (lambda: srk.nn.LSKA(4, 4, 5, 2), "must be odd"),
        (lambda: srk.nn.LSKA(4, 3, 5, 0), "dilation must be"),
        (lambda: srk.nn.ShuffleAttention(10, 2), "cannot make 2 groups"),
        (lambda: srk.nn.GhostConv(4, 7), "two halves"),
        (lambda: srk.nn.CoordinateAttention(8, 0), "reduction must be"),
    ],
)
def test_invalid_layers_are_rejected(create_layer, message):
    with pytest.raises(ValueError, match=message):
        create_layer()
