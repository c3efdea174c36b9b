"""A tensor's values, laid out in memory in other ways."""

import torch


def to_unaligned(tensor):
    return tensor.new_empty(tensor.numel() + 1)[1:].view(tensor.shape).copy_(tensor)


def to_strided(tensor):
    return torch.stack([tensor, tensor], -1)[..., 1]


def to_channels_last(tensor):
    return tensor.to(memory_format=torch.channels_last) if tensor.dim() == 4 else tensor


def to_lazily_negated(tensor):
    return torch.complex(tensor, -tensor).conj().imag
