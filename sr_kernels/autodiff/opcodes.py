"""The IR's opcodes and limits. It imports only `enum`, so that the build can generate the C++ header from it."""

from enum import IntEnum, auto

MAX_EPILOGUE_OPS = 3


class Opcode(IntEnum):
    """What an instruction computes from `source`.

    In a backward instruction, `source` is the gradient of the layer's output and `saved` is the layer's input.
    """

    LOAD = 0  # reads the input tensor at index options[0]
    STORE = auto()  # writes the output tensor at index options[0]
    COPY = auto()
    BROADCAST = auto()  # repeats `source` along its spatial dimensions of size 1
    REDUCE_SUM = auto()  # sum(source * saved) / options[0], reduced to the shape of `out`; `saved` is optional
    POINTWISE = auto()  # 1x1 convolution
    DEPTHWISE = auto()  # depthwise convolution; options are (kernel_height, kernel_width, dilation)
    DENSE = auto()  # dense convolution, with the same options
    NORM = auto()  # layer normalization over channels
    MOMENTS = auto()  # the per-row statistics of shuffle attention; options[0] is the group count
    ATTENTION = auto()  # shuffle attention, given `statistics`; options[0] is the group count


class ElementwiseOp(IntEnum):
    """An operation in an instruction's epilogue. Every member after MULTIPLY is an activation."""

    NONE = 0
    ADD = auto()
    MULTIPLY = auto()
    GELU = auto()
    LEAKY_RELU = auto()
    RELU = auto()
    HARDSWISH = auto()
    SIGMOID = auto()
    SQRT = auto()
