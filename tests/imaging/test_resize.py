import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from sr_kernels.imaging import imresize
from sr_kernels.imaging.files import find_images, read_rgb
from sr_kernels.imaging.resize import make_pair

sides = st.integers(1, 40)


@pytest.mark.parametrize("scale", [2, 3, 4])
def test_imresize_matches_matlab_exactly(data, scale):
    paths = find_images(data / "test/Set5/HR")
    assert len(paths) == 5
    for path in paths:
        expected = read_rgb(data / f"test/Set5/LR_bicubic/X{scale}/{path.stem}x{scale}.png")
        np.testing.assert_array_equal(make_pair(read_rgb(path), scale)[0], expected)


@given(sides, sides, sides, sides, st.integers(0, 255))
def test_constant_image_stays_constant(height, width, new_height, new_width, value):
    result = imresize(np.full((height, width, 3), value, np.uint8), new_height, new_width)
    np.testing.assert_array_equal(result, np.full((new_height, new_width, 3), value, np.uint8), strict=True)


@pytest.mark.parametrize("side", [20, 180])
def test_imresize_matches_pillow_in_interior(side):
    image = np.random.default_rng(0).integers(64, 192, (60, 60), np.uint8)
    pillow = np.asarray(Image.fromarray(image).convert("F").resize((side, side), Image.Resampling.BICUBIC))
    assert np.abs(imresize(image, side, side) - pillow)[6:-6, 6:-6].max() < 1.2  # two roundings
