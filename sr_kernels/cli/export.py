"""`sr-kernels export`."""

from argparse import Namespace

from ..files import check_overwrite, set_overwrite_enabled
from ..interop.onnx import export_onnx
from .messages import print_message
from .options import open_model


def run(arguments: Namespace) -> int:
    if arguments.output.suffix.lower() != ".onnx":
        raise ValueError(f"-o must name an .onnx file, but is {arguments.output}")
    check_overwrite(arguments.output, arguments.overwrite)
    with set_overwrite_enabled(arguments.overwrite):
        max_error = export_onnx(open_model(arguments.model, arguments.scale), arguments.output)
    print_message(f"wrote {arguments.output}; in ONNX Runtime it is within {max_error:.0e} of PyTorch")
    return 0
