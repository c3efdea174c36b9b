import math

import numpy as np
import pytest
from skimage import color, data, metrics

from sr_kernels.imaging import psnr, ssim


def test_metrics_match_scikit_image():
    reference = data.chelsea()
    image = (reference + np.random.default_rng(0).normal(0, 9, reference.shape)).clip(0, 255).astype(np.uint8)
    x, y = (color.rgb2ycbcr(rgb)[4:-4, 4:-4, 0] for rgb in (image, reference))
    assert psnr(image, reference, 4) == pytest.approx(metrics.peak_signal_noise_ratio(y, x, data_range=255))
    expected = metrics.structural_similarity(x, y, data_range=255, gaussian_weights=True, use_sample_covariance=False)
    assert ssim(image, reference, 4) == pytest.approx(expected)


def test_metrics_of_identical_images():
    assert psnr(data.chelsea(), data.chelsea()) == math.inf
    assert ssim(data.chelsea(), data.chelsea()) == pytest.approx(1)


def test_invalid_inputs_are_rejected():
    image = np.zeros((18, 30, 3), np.uint8)
    with pytest.raises(ValueError, match="each side needs 19"):
        ssim(image, image, 4)
    with pytest.raises(ValueError, match="uint8 RGB"):
        psnr(image / 255, image / 255)
