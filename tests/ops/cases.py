"""The table of test cases. Every op's cases run through every kernel test, on every instruction set."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import NamedTuple

import pytest
import torch
import torch.nn.functional as F
from hypothesis import strategies as st

import sr_kernels as srk
from sr_kernels.ops import hfem
from sr_kernels.runtime.kernel_validation import sample_tensor
from sr_kernels.runtime.op import Op
from sr_kernels.runtime.signature import unflatten_options

from ..equivalence import ULPS, WINOGRAD_ULPS, assert_as_accurate, sample_parameter


@dataclass(frozen=True)
class Case:
    op: Op
    channels: int
    flat_options: tuple[int, ...]

    def __str__(self):
        return "-".join(map(str, (self.op.name, self.channels, *self.flat_options)))

    @property
    def options(self):
        return unflatten_options(self.op.options_type, self.flat_options)

    @property
    def winograd_radius(self):
        """0 without a Winograd convolution on the CPU. In float32, cuDNN may choose one too."""
        return TABLE[self.op].winograd_radius(self.options)

    def create_inputs(self, batch, height, width):
        """Return random arguments for the op."""
        x, options = (
            torch.randn(batch, self.channels, height, width),
            self.op.get_validation_options(self.options, height),
        )
        signature = self.op.infer_signature(x.shape, options)
        named = {
            name: sample_parameter(shape) if name in signature.parameters else torch.randn(shape)
            for name, shape in signature.shapes.items()
            if name != "statistics"
        }
        if self.op is hfem.TRANSFORM:
            named["statistics"] = hfem.STATISTICS.reference(x, named, options).contiguous()
        return x, {name: named[name] for name in signature.shapes}, options

    def run(self, x, named, options, backend="cpu"):
        with srk.use_backend(backend):
            return self.op(x, named, options)

    def compute_expected(self, x, named, options):
        return self.op.reference(x.double(), {name: t.double() for name, t in named.items()}, options)

    def check(self, x, named, options, backend="cpu", device="cpu", dtype=torch.float32):
        results = []
        for name, precision in ((backend, dtype), ("reference", dtype), ("reference", torch.float64)):
            tensors = {key: tensor.to(device, dtype).to(precision) for key, tensor in (named | {"x": x}).items()}
            results.append(self.run_all_steps(tensors, options, name))
        assert_as_accurate(*results, WINOGRAD_ULPS if self.winograd_radius and dtype == torch.float32 else ULPS)

    def run_all_steps(self, tensors, options, backend):
        """A block's two steps are one function of x, so each side runs both."""
        with srk.use_backend(backend):
            if self.op is hfem.TRANSFORM:
                tensors = tensors | {"statistics": hfem.hfem_statistics(tensors["x"], tensors, options.groups)}
            return self.op(tensors["x"], tensors, options)

    def compute_gradients(self, x, named, options, gradient, backend="cpu", names_requiring_grad=None):
        """The gradient of each tensor, or of those that are `names_requiring_grad`, by name."""
        tensors = {name: t.detach() for name, t in ({"x": x} | named).items() if name != "statistics"}
        inputs_requiring_grad = {
            name: t.requires_grad_()
            for name, t in tensors.items()
            if names_requiring_grad is None or name in names_requiring_grad
        }
        result = self.run_all_steps(tensors, options, backend)
        return dict(
            zip(
                inputs_requiring_grad,
                torch.autograd.grad(result, list(inputs_requiring_grad.values()), gradient.to(result)),
                strict=True,
            )
        )

    def create_gradient_inputs(self, batch, height, width, dtype=torch.float32):
        """Return arguments and an output gradient. Of many LeakyReLU inputs near zero, one would round across it."""
        x, named, options = self.create_inputs(batch, height, width)
        signature = self.op.infer_signature(x.shape, options)
        if TABLE[self.op].is_nonsmooth and (batch * height * width > 30 or dtype != torch.float32):
            for name, shape in signature.shapes.items():
                values = sample_tensor(shape, name in signature.parameters, torch.default_generator)
                named[name] = self.op.adjust_validation_input(name, values, for_gradient=True)
        if height * width == 1:  # one pixel has no variance, so the attention's norm multiplies any rounding by 316
            named = {name: t / 316 if name.endswith("norm.weight") else t for name, t in named.items()}
        return x, named, options, torch.randn(signature.output_shape)

    def check_gradients(
        self, x, named, options, gradient, backend="cpu", device="cpu", dtype=torch.float32, names_requiring_grad=None
    ):
        """The parameters' gradients are judged as one vector, because a short one may be a sum that cancels."""
        results, parameters = [], self.op.infer_signature(x.shape, options).parameters
        for name, precision in ((backend, dtype), ("reference", dtype), ("reference", torch.float64)):
            tensors = {key: tensor.to(device, dtype).to(precision) for key, tensor in (named | {"x": x}).items()}
            gradients = self.compute_gradients(
                tensors.pop("x"), tensors, options, gradient.to(dtype), name, names_requiring_grad
            )
            images = [gradients.pop(key) for key in list(gradients) if key not in parameters]
            results.append(
                [*images, *([torch.cat([tensor.flatten() for tensor in gradients.values()])] if gradients else [])]
            )
        has_3x3 = self.winograd_radius or (self.op.name == "conv2d" and options.kernel_size == 3)
        for gradients in zip(*results, strict=True):
            assert_as_accurate(*gradients, WINOGRAD_ULPS if has_3x3 and dtype == torch.float32 else ULPS)

    def check_nonfinite_propagation(self, result, expected):
        """Whatever is not finite in `expected` is not in `result`. A Winograd layer may add the rest of a tile."""
        actual_mask, expected_mask = ~result.isfinite().cpu(), ~expected.isfinite()
        if not (radius := self.winograd_radius):
            assert torch.equal(actual_mask, expected_mask)
            return
        assert (actual_mask >= expected_mask).all()
        assert (actual_mask <= F.max_pool2d(expected_mask.float(), 2 * radius + 1, 1, radius)).all()


class Row(NamedTuple):
    """The test cases of one op. A setting is the input's channels, followed by the op's flat options."""

    settings: list[tuple[int, ...]]  # first a network's, and last a small one
    random: st.SearchStrategy = st.nothing()  # further settings, for Hypothesis to draw
    pooling: tuple[int, ...] | None = None  # if the op sums over the image, a setting to try on a large one
    winograd_radius: Callable = lambda options: 0  # how many pixels further than the reference its tiles spread a NaN
    is_nonsmooth: bool = False


def get_op(module):
    return import_module(f"sr_kernels.ops.{module}").OP


def _create_case(op, setting):
    return Case(op, setting[0], setting[1:])


odd = st.integers(0, 5).map(lambda n: 2 * n + 1)
branch_sizes = (odd, odd, st.integers(1, 6))
counts = st.integers(1, 20)
flags = st.integers(0, 1)


@st.composite
def draw_block_setting(draw):
    branches, groups = draw(st.lists(st.tuples(*branch_sizes), min_size=1, max_size=3)), draw(st.integers(1, 3))
    return 2 * groups * len(branches) * draw(st.integers(2, 3)), groups, *sum(branches, ())


FECAN_BRANCHES = (3, 5, 2, 5, 7, 3, 7, 9, 4)

TABLE = {
    hfem.BLOCK: Row(
        [
            (42, 3, *FECAN_BRANCHES),
            (12, 2, *FECAN_BRANCHES),
            (6, 1, 3, 7, 37),
            (10, 1, 9, 3, 5, 1, 1, 1),
            (8, 4, 1, 1, 1),
        ],
        random=draw_block_setting(),
    ),
    hfem.STATISTICS: Row([(42, 3), (8, 2)], pooling=(6, 1)),
    hfem.TRANSFORM: Row([(12, 2, 0, 0, 0, 3, 5, 2)]),  # `inputs` sets image_height
    get_op("conv2d"): Row(
        [(3, 42, 3), (14, 13, 1), (2, 1, 5)],
        random=st.tuples(counts, counts, st.sampled_from([1, 3])),
    ),
    get_op("separable_dilated_conv"): Row(
        [(14, 7, 9, 4), (5, 3, 5, 2), (1, 1, 1, 1), (3, 11, 3, 1), (2, 5, 7, 23)],
        random=st.tuples(counts, *branch_sizes),
    ),
    get_op("shuffle_attention"): Row([(42, 3), (2, 1), (16, 4)], pooling=(4, 1)),
    get_op("gated_ffn"): Row(
        [(42, 42, 3), (70, 96, 3), (1, 1, 1), (11, 4, 9)],
        random=st.tuples(counts, counts, odd),
    ),
    get_op("lskat"): Row(
        [(42, 7, 9, 4), (5, 3, 3, 7)],
        random=st.tuples(counts, *branch_sizes),
    ),
    get_op("reconstruct"): Row(
        [(42, 3, 4), (6, 3, 3), (7, 3, 2), (2, 1, 5)],
        winograd_radius=lambda options: 6 * options.scale,
    ),
    get_op("ghost_conv"): Row(
        [(48, 64), (1, 2), (7, 10)],
        random=st.tuples(counts, counts.map(lambda n: 2 * n)),
    ),
    get_op("coordinate_attention"): Row(
        [(64, 8), (5, 1)],
        random=st.tuples(counts, counts),
        pooling=(3, 2),
    ),
    get_op("imdb"): Row(
        [(64, 1, 1, 8), (64, 0, 1, 8), (64, 0, 0, 4), (20, 0, 0, 1), (24, 1, 0, 2), (8, 1, 1, 1), (4, 0, 1, 2)],
        random=st.tuples(st.integers(1, 9).map(lambda n: 8 * n), flags, flags, counts),
        pooling=(8, 1, 0, 2),
        winograd_radius=lambda options: 0 if options.is_ghost else 12,
        is_nonsmooth=True,
    ),
    get_op("concat_conv1x1"): Row(
        [(64, 3, 64, 1, 1), (3, 1, 7, 0, 1), (5, 2, 3, 1, 0)],
        random=st.tuples(counts, st.integers(1, 8), counts, flags, flags),
        is_nonsmooth=True,
    ),
    get_op("refine_and_upsample"): Row(
        [(64, 3, 4, 0), (20, 3, 3, 1), (3, 1, 5, 0), (6, 3, 2, 1)],
        random=st.tuples(counts, st.just(3), st.integers(1, 4), flags),
        winograd_radius=lambda options: 6 * options.scale,
    ),
}

CASES = [_create_case(op, setting) for op, row in TABLE.items() for setting in row.settings]
POOLING = [_create_case(op, row.pooling) for op, row in TABLE.items() if row.pooling]
# For tests that are slow, or that concern what all ops share.
FIRST_PER_OP = [_create_case(op, row.settings[0]) for op, row in TABLE.items()]
ONE_PER_OP = [_create_case(op, row.settings[-1]) for op, row in TABLE.items()]

any_case = st.one_of([row.random.map(partial(_create_case, op)) for op, row in TABLE.items()])
every_case = pytest.mark.parametrize("case", CASES, ids=str)
every_op = pytest.mark.parametrize("case", ONE_PER_OP, ids=str)

# Batch, height and width: one pixel, less than the halo, odd, whole vectors, narrow, and wider than one region.
SIZES = [(1, 1, 1), (2, 3, 5), (1, 17, 23), (3, 16, 64), (1, 61, 83), (1, 70, 2), (1, 5, 1403)]
