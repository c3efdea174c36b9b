"""The baselines that need packages besides torch: ONNX Runtime and OpenVINO, both from one ONNX export."""

import sys

import onnxruntime
import torch

import sr_kernels as srk

# OpenVINO sends telemetry through this package if it can import it.
sys.modules["openvino_telemetry"] = None
import openvino  # noqa: E402


def iter_exported_baselines(module, inputs, output_directory):
    """Yield the arguments of `InterleavedBenchmark.add_baseline` for each baseline."""
    path = output_directory / "module.onnx"
    inputs = [tensor.contiguous() for tensor in inputs]
    with srk.use_backend("reference"):
        torch.onnx.export(module, tuple(inputs), path, verbose=False)
    arrays, thread_count = [tensor.numpy() for tensor in inputs], torch.get_num_threads()

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    options.add_session_config_entry("session.force_spinning_stop", "1")  # stop spinning after each call
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    feed = {argument.name: array for argument, array in zip(session.get_inputs(), arrays, strict=True)}
    yield "ONNX Runtime", lambda: torch.from_numpy(session.run(None, feed)[0])

    core = openvino.Core()

    def create_openvino_runner(precision):
        settings = {"INFERENCE_NUM_THREADS": thread_count, "PERFORMANCE_HINT": "LATENCY"}
        model = core.compile_model(path, "CPU", settings | {"INFERENCE_PRECISION_HINT": precision})
        request = model.create_infer_request()
        return lambda: torch.from_numpy(request.infer(arrays, share_inputs=True, share_outputs=True)[0])

    yield "OpenVINO", create_openvino_runner("f32")
    if "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
        yield "OpenVINO bfloat16", create_openvino_runner("bf16"), True
