"""The options and tensor shapes of `shuffle_attention`."""

from typing import NamedTuple

from ...runtime.signature import OpSignature, Shape, Shapes

PARAMETER_NAMES = ("channel_weight", "channel_bias", "spatial_weight", "spatial_bias", "norm.weight", "norm.bias")


class Options(NamedTuple):
    groups: int


def get_parameter_length(channels: int, groups: int) -> int:
    if groups < 1 or channels % (2 * groups):
        raise ValueError(f"shuffle attention halves each group, so {channels} channels cannot make {groups} groups")
    return channels // (2 * groups)


def get_attention_shapes(channels: int, groups: int) -> Shapes:
    return dict.fromkeys(PARAMETER_NAMES, (get_parameter_length(channels, groups),))


def infer_signature(shape: Shape, options: Options) -> OpSignature:
    return OpSignature(shape, get_attention_shapes(shape[1], options.groups))
