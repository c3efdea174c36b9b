import numpy as np
import pytest
from skimage import data

from sr_kernels.imaging.decoded import DecodedImage, Frame
from sr_kernels.imaging.reading import open_image
from sr_kernels.imaging.writing import validate_format_limits, write_image_file

PHOTO = np.ascontiguousarray(data.chelsea()[100:116, 150:174])
RGBA = np.dstack([PHOTO, np.linspace(0, 255, 24).astype(np.uint8)[None].repeat(16, 0)])
LAYOUTS = {"L": RGBA[..., 1].copy(), "LA": RGBA[..., [1, 3]].copy(), "RGB": PHOTO, "RGBA": RGBA}


def read_frames(path):
    with open_image(path) as reader:
        frames = reader.read().frames
        assert (reader.header.dtype, reader.header.frame_count) == (frames[0].pixels.dtype, len(frames))
        return frames


def write_frame(path, pixels, quality=None, **info):
    write_image_file(DecodedImage([Frame(pixels, info)]), path, quality)
    return path


def convert_file(source, target):
    """Read `source` and write `target` as `upscale` does, without the model."""
    with open_image(source) as reader:
        validate_format_limits(reader.header, 1, target)
        write_image_file(reader.read(), target)
    return target


@pytest.fixture
def save_bytes(tmp_path):
    """Return a function that saves a file without a suffix, so that only its contents identify the format."""

    def save(content):
        (tmp_path / "image").write_bytes(content)
        return tmp_path / "image"

    return save
