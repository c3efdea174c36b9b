"""`sr-kernels upscale INPUT_DIR -o OUTPUT_DIR` in eager PyTorch and Pillow, in eager's faster memory format."""

import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import sr_kernels as srk

input_directory, output_directory = map(Path, sys.argv[1:])
output_directory.mkdir()
model = srk.create_model("fecan-tiny", pretrained=True).to(memory_format=torch.channels_last)
with srk.use_backend("reference"), torch.inference_mode():
    for path in input_directory.iterdir():
        x = torch.from_numpy(np.array(Image.open(path).convert("RGB")))[None].permute(0, 3, 1, 2) / 255
        output = model(x).clamp_(0, 1).mul_(255).round_().byte()[0].permute(1, 2, 0)
        Image.fromarray(output.numpy()).save(output_directory / f"{path.stem}_x4.png", compress_level=1)
