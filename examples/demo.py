"""Upscale a real photo, and save bicubic and fecan-tiny side by side: `python examples/demo.py [OUT.png]`."""

import sys
import time

from PIL import Image
from skimage import data

import sr_kernels as srk
from sr_kernels.imaging import imresize, psnr
from sr_kernels.imaging.resize import make_pair
from sr_kernels.imaging.visualization import make_image_grid

SCALE = 4


def main(path: str = "demo.png") -> None:
    # NASA's portrait of Eileen Collins, in the public domain. It is downsampled, and is the ground truth.
    lr_image, hr_image = make_pair(data.astronaut(), SCALE)
    height, width, _ = hr_image.shape

    model = srk.create_model("fecan-tiny", scale=SCALE, pretrained=True).eval()
    start = time.perf_counter()
    output = srk.upscale(lr_image, model)
    seconds = time.perf_counter() - start

    panels = {"bicubic": imresize(lr_image, height, width), "fecan-tiny": output}
    captions = [f"{name} x{SCALE}: {psnr(panel, hr_image, SCALE):.2f} dB" for name, panel in panels.items()]
    make_image_grid(list(zip(captions, map(Image.fromarray, panels.values()), strict=True)), column_count=2).save(path)
    print(*captions, sep="\n")
    print(f"upscaled {width // SCALE}x{height // SCALE} to {width}x{height} in {seconds * 1000:.0f} ms; wrote {path}")


if __name__ == "__main__":
    main(*sys.argv[1:])
