from pathlib import Path

import pytest
import torch

import sr_kernels as srk

from ..conftest import ROOT
from ..equivalence import randomize_parameters

onnx, onnxruntime = map(pytest.importorskip, ("onnx", "onnxruntime"))

MODELS = {
    "FECAN": lambda: srk.models.FECAN(scale=3, channels=12, blocks=1, groups=2),
    "EIMDN": lambda: srk.models.EIMDN(scale=2, channels=8, middle_blocks=1, deep_blocks=1),
    "IMDN": lambda: srk.models.IMDN(scale=4, channels=16, blocks=1),
}


@pytest.mark.parametrize("name", MODELS)
def test_export_uses_standard_ops_and_dynamic_shapes(run_cli, name):
    srk.save_model(model := randomize_parameters(MODELS[name]()), "m.safetensors")
    result = run_cli("export", "m.safetensors", "-o", "m.onnx")
    assert (result.exit_code, result.err) == (0, "")
    exported = onnx.load("m.onnx")
    assert {node.domain for node in exported.graph.node} == {""}
    assert (exported.ir_version, [opset.version for opset in exported.opset_import]) == (8, [18])
    assert "metadata_props" not in str(exported.graph)
    onnx.checker.check_model(exported, full_check=True)
    assert str(ROOT).encode() not in Path("m.onnx").read_bytes()
    session = onnxruntime.InferenceSession("m.onnx")
    assert session.get_inputs()[0].shape == ["batch", 3, "height", "width"]
    for x in (torch.rand(1, 3, 2, 101), torch.rand(5, 3, 33, 17)):
        torch.testing.assert_close(
            torch.from_numpy(session.run(None, {"input": x.numpy()})[0]), model(x), rtol=0, atol=1e-4
        )
    assert "--overwrite" in run_cli("export", "m.safetensors", "-o", "m.onnx").err


def test_export_writes_nothing_on_output_mismatch(run_cli, monkeypatch):
    original_run = onnxruntime.InferenceSession.run
    monkeypatch.setattr(onnxruntime.InferenceSession, "run", lambda *args: [original_run(*args)[0] + 1e-3])
    srk.save_model(MODELS["IMDN"](), "m.safetensors")
    assert "exceeds tolerance" in run_cli("export", "m.safetensors", "-o", "m.onnx").err
    assert not Path("m.onnx").exists()
