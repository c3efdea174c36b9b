"""The CUDA launches of `fecan`. Four feature maps serve the whole network, because each block updates its input."""

from collections.abc import Sequence

from ...runtime.cuda import PlanBuilder, TensorSpec
from ...runtime.signature import Shape
from ..common.cuda_planner import Definitions, Planner, Specs, Weights, get_parameters
from ..common.names import strip_prefix
from ..conv2d.cuda import launch_head
from ..hfem import cuda_stages as hfem
from ..lskat import cuda as lskat
from ..reconstruct import cuda as reconstruct
from ..reconstruct.signature import Options as ReconstructOptions
from ..separable_dilated_conv.cuda import format_branches
from ..shuffle_attention.cuda import allocate_statistics
from .signature import Options

_BLOCKS_PER_LAUNCH = 6  # whose parameters' addresses fit in 4 KB of kernel arguments


def get_unsupported_reason(shape: Shape, options: Options) -> str | None:
    if options.block_count == 0:
        return "the CUDA kernels need at least one block"
    feature_shape = (shape[0], options.channels, *shape[2:])
    return (
        hfem.get_exceeded_block_limit(shape, options.channels, options.branches)
        or lskat.get_unsupported_reason(feature_shape, options.tail)
        or reconstruct.get_unsupported_reason(feature_shape, ReconstructOptions(shape[1], options.scale))
    )


def build_plan(builder: PlanBuilder, tensors: Specs, options: Options, out: TensorSpec) -> None:
    image = tensors["x"]
    output_options = ReconstructOptions(image.shape[1], options.scale)
    planner = Planner(
        builder,
        tensors,
        channel_count=options.channels,
        tile_channels=reconstruct.count_subpixels(output_options),
        dtype=options.feature_dtype,
    )
    blocks = [strip_prefix(f"blocks.{index}", tensors) for index in range(options.block_count)]
    weights, block_weights = _pack_network(planner, tensors, blocks, options, output_options)

    features, launcher = planner.allocate_features().channels_last, hfem.BlockLauncher(planner, options.branches)
    statistics = allocate_statistics(planner, options.groups, planner.tile_size)
    # The last block takes statistics too, which nothing reads, so that one compiled kernel serves all blocks.
    first, *following = [hfem.NextBlock(packed["entry"], statistics) for packed in block_weights]
    launch_head(planner, weights["head"], image=image, out=features, next_block=first)
    for parameters, packed, next_block in zip(blocks, block_weights, [*following, first], strict=True):
        launcher.launch(parameters, packed, statistics, x0=features, out=features, next_block=next_block)
    lskat.launch_tail(planner, options.tail, weights, launcher.buffers, x=features, out=features)
    reconstruct.launch_reconstruct(planner, output_options, weights, deep=features, image=image, out=out)


def _pack_network(
    planner: Planner, tensors: Specs, blocks: Sequence[Specs], options: Options, output_options: ReconstructOptions
) -> tuple[Weights, list[Weights]]:
    """Return the packed weights of the layers outside the blocks, and those of each block."""
    definitions: Definitions = {
        "BLOCKS_PER_LAUNCH": _BLOCKS_PER_LAUNCH,
        "BRANCHES": format_branches(options.branches),
        "TAIL": format_branches([options.tail]),
        **reconstruct.get_definitions(output_options),
    }
    weights = planner.allocate_weights("fecan_pack", definitions, [*lskat.WEIGHT_PARTS, *reconstruct.WEIGHT_PARTS])
    block_weights = [planner.allocate_weights("fecan_pack", definitions, hfem.WEIGHT_PARTS) for _ in blocks]
    parameters = get_parameters({name: spec for name, spec in tensors.items() if not name.startswith("blocks.")})
    for first in range(0, len(blocks), _BLOCKS_PER_LAUNCH):
        block_count = min(len(blocks) - first, _BLOCKS_PER_LAUNCH)
        indices = {f"blocks.{slot}": first + slot % block_count for slot in range(_BLOCKS_PER_LAUNCH)}
        planner.launch_pack(
            "fecan_pack",
            definitions,
            block_count + (first == 0),
            parameters={**parameters, **{slot: get_parameters(blocks[index]) for slot, index in indices.items()}},
            weights={**weights, **{slot: block_weights[index] for slot, index in indices.items()}},
            block_count=block_count,
        )
    return weights, block_weights
