"""FECAN's training loss."""

import torch
from torch import Tensor


def l1_and_fft_loss(output: Tensor, target: Tensor, fft_loss_weight: float) -> Tensor:
    """Return L1 plus `fft_loss_weight` times the L1 of the real and imaginary parts of the unnormalized `rfft2`."""
    error = (output - target).to(torch.promote_types(output.dtype, torch.float32))
    # The loss is positively homogeneous of degree 1 in `error`, so it equals <error, gradient>. Computing the gradient
    # here is faster than autograd, which zero-pads the spectrum's gradient and runs a full complex FFT.
    gradient = error.detach().sign().div_(error.numel())
    if fft_loss_weight:
        spectrum = torch.fft.rfft2(error.detach())
        signs = torch.view_as_real(spectrum).sign_()
        # irfft2 counts each column twice, except the first and an even width's last.
        signs[..., 1 : (error.shape[-1] + 1) // 2, :] /= 2
        gradient.add_(
            torch.fft.irfft2(spectrum, error.shape[-2:], norm="forward"), alpha=fft_loss_weight / signs.numel()
        )
    return (error * gradient).sum()
