"""`upscale` on files: memory and time for a large photo, and time for a directory against eager PyTorch."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image
from skimage import data as photos

import sr_kernels as srk
from sr_kernels.benchmarking import ALLOCATOR_ENVIRONMENT, LIBRARY_NAME, time_call
from sr_kernels.imaging.writing import write_image


def save_photo(path, width, height):
    photo = photos.coffee()
    padding = [(0, max(0, size - actual)) for size, actual in zip((height, width, 3), photo.shape, strict=True)]
    path.parent.mkdir(exist_ok=True)
    Image.fromarray(np.pad(photo, padding, "symmetric")[:height, :width]).save(path, quality=92)
    return path


def run_upscale_command(*arguments):
    """Return the process's peak resident memory in bytes."""
    process = subprocess.Popen([sys.executable, "-m", "sr_kernels", "upscale", "--device=cpu", *arguments])
    _, exit_status, usage = os.wait4(process.pid, 0)
    assert exit_status == 0
    return 1024 * usage.ru_maxrss


def run_baseline_script(*arguments):
    script = Path(__file__).with_name("baseline_upscale.py")
    subprocess.check_call([sys.executable, script, *arguments], env=os.environ | ALLOCATOR_ENVIRONMENT)


def test_large_photo(results, tmp_path):
    run_upscale_command(tiny_photo := save_photo(tmp_path / "tiny.jpg", 8, 8))
    startup_seconds, _ = time_call(run_upscale_command, tiny_photo, "--overwrite")
    for width, height in ((1265, 949), (4000, 3000)):
        seconds, peak_bytes = time_call(run_upscale_command, save_photo(tmp_path / f"{width}.jpg", width, height))
        row = {"input": f"{width}x{height}", "peak_gigabytes": peak_bytes / 1e9, "total_seconds": seconds}
        row["seconds_per_megapixel"] = (seconds - startup_seconds) / (width * height / 1e6)
        results.add_rows("upscale_large_photo", row)
        assert peak_bytes <= 6e9


def test_command_against_eager_pytorch(results, tmp_path):
    for index in range(20):
        save_photo(tmp_path / f"in/{index}.jpg", 1155, 866)
    fused_seconds, _ = time_call(run_upscale_command, tmp_path / "in", "-o", tmp_path / "fused")
    eager_seconds, _ = time_call(run_baseline_script, tmp_path / "in", tmp_path / "eager")
    actual, expected = (np.asarray(Image.open(tmp_path / name / "0_x4.png"), np.int16) for name in ("fused", "eager"))
    assert np.abs(actual - expected).max() <= 1
    seconds = {LIBRARY_NAME: fused_seconds, "PyTorch and Pillow": eager_seconds}
    results.add_rows("upscale_command", {"seconds": seconds, "speedup": eager_seconds / fused_seconds})


def test_pipelined_encoding(results, tmp_path):
    paths = [save_photo(tmp_path / f"in/{index}.jpg", 800, 600) for index in range(8)]
    model, inference_seconds, encoding_seconds = srk.create_model("fecan-tiny", pretrained=True), 0, 0
    for path in paths:
        seconds, output = time_call(srk.upscale, Image.open(path), model)
        inference_seconds += seconds
        encoding_seconds += time_call(write_image, output, tmp_path / "output.png")[0]
    pipeline_seconds, _ = time_call(srk.upscale_files, tmp_path / "in", model, tmp_path / "out")
    stages = {"decoding and inference": inference_seconds, "encoding, on one thread": encoding_seconds}
    results.add_rows("upscale_pipeline", {"seconds": stages | {"`upscale_files`": pipeline_seconds}})
