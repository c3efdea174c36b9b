import imagecodecs
import numpy as np
import pytest

from sr_kernels.imaging.decoded import DecodedImage, Frame
from sr_kernels.imaging.writing import write_image_file


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("shape", [(1, 1), (40_000, 1), (2, 40_000, 2), (9_000, 2, 3), (300, 300, 4)])
def test_png_round_trips_noise_of_any_shape(shape, dtype, tmp_path):
    pixels = np.random.default_rng(0).integers(np.iinfo(dtype).max, size=shape, dtype=dtype)
    write_image_file(DecodedImage([Frame(pixels, {"dpi": (72, 72)})]), tmp_path / "a.png")
    data = (tmp_path / "a.png").read_bytes()
    assert np.array_equal(imagecodecs.png_decode(data), pixels)
    assert data[-8:-4] == b"IEND"
