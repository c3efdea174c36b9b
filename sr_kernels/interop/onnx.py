"""Export to ONNX."""

import logging
import warnings
from importlib.util import find_spec
from pathlib import Path

import torch

from ..files import write_atomically
from ..models import Network
from ..runtime.dispatch import use_backend

OPSET = 18
IR_VERSION = 8  # the one that introduced OPSET; ONNX Runtime 1.17 rejects the exporter's default
_EXAMPLE_SHAPE, _VALIDATION_SHAPES = (2, 3, 24, 40), [(1, 3, 1, 1), (1, 3, 57, 31), (3, 3, 9, 70)]
_TOLERANCE = 1e-4  # relative to max(1, the largest output magnitude)


def export_onnx(model: Network, path: Path) -> float:
    """Export `model` in float32 with dynamic batch, height and width. Return the max error on _VALIDATION_SHAPES."""
    if not all(map(find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        raise ImportError("export needs more packages: pip install onnx onnxruntime onnxscript")
    import onnxruntime

    dynamic_axes = {axis: torch.export.Dim(name) for axis, name in ((0, "batch"), (2, "height"), (3, "width"))}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it warns about operators that these models do not use
    with use_backend("reference"), torch.no_grad(), warnings.catch_warnings(action="ignore", category=FutureWarning):
        program = torch.onnx.export(
            model,
            (torch.zeros(_EXAMPLE_SHAPE),),
            input_names=["input"],
            output_names=["output"],
            dynamic_shapes=[dynamic_axes],
            opset_version=OPSET,
            verbose=False,
        )
        assert program is not None
        model_proto = program.model_proto
        model_proto.ir_version, graph = IR_VERSION, model_proto.graph
        # These fields need IR version 10, and those of nodes contain stack traces with local paths.
        for item in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
            item.ClearField("metadata_props")
        serialized = model_proto.SerializeToString()

        onnxruntime.disable_telemetry_events()
        session = onnxruntime.InferenceSession(serialized, providers=["CPUExecutionProvider"])
        errors, generator = [], torch.Generator().manual_seed(0)
        for x in (torch.rand(shape, generator=generator) for shape in _VALIDATION_SHAPES):
            expected, actual = model(x), torch.from_numpy(session.run(None, {"input": x.numpy()})[0])
            errors.append((actual - expected).abs().max() / expected.abs().max().clamp(min=1))
    if not (error := torch.stack(errors).max().item()) <= _TOLERANCE:
        raise RuntimeError(
            f"{path} was not written: ONNX Runtime's error {error:.1e} exceeds tolerance {_TOLERANCE:.0e}"
        )
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(serialized)
    return error
