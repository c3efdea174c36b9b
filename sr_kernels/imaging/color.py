"""Color spaces. Pixel values stay in the input's; Little CMS expresses it as an ICC profile that fits the output."""

import io
from collections.abc import Callable, Sequence
from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL import ImageCms

from .diagnostics import warn_about_source

Curve = Callable[[NDArray[Any]], NDArray[Any]]  # from encoded values to linear light, both in [0, 1]

# CICP code points and their definitions are those of ITU-T H.273.
SRGB_PRIMARIES, SRGB_TRANSFER, LINEAR_TRANSFER, UNSPECIFIED = 1, 13, 8, 2
SRGB_CICP = bytes([SRGB_PRIMARIES, SRGB_TRANSFER, 0, 1])
LINEAR_CICP = bytes([SRGB_PRIMARIES, LINEAR_TRANSFER, 0, 1])
_HDR_TRANSFERS = (16, 18)  # PQ and HLG
_D65, _ILLUMINANT_C = (0.3127, 0.329), (0.31, 0.316)
_P3_PRIMARIES, _SMPTE_C_PRIMARIES = (0.68, 0.32, 0.265, 0.69, 0.15, 0.06), (0.63, 0.34, 0.31, 0.595, 0.155, 0.07)
CHROMATICITIES = {  # x and y of white, red, green and blue, in the order of a PNG's cHRM chunk
    1: (*_D65, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06),
    4: (*_ILLUMINANT_C, 0.67, 0.33, 0.21, 0.71, 0.14, 0.08),
    5: (*_D65, 0.64, 0.33, 0.29, 0.6, 0.15, 0.06),
    6: (*_D65, *_SMPTE_C_PRIMARIES),
    7: (*_D65, *_SMPTE_C_PRIMARIES),
    9: (*_D65, 0.708, 0.292, 0.17, 0.797, 0.131, 0.046),
    11: (0.314, 0.351, *_P3_PRIMARIES),
    12: (*_D65, *_P3_PRIMARIES),
}
TRANSFER_CURVES: dict[int, Curve] = {
    **dict.fromkeys((1, 6, 14, 15), lambda v: np.where(v < 0.081, v / 4.5, ((v + 0.099) / 1.099) ** (1 / 0.45))),
    4: lambda v: v**2.2,
    5: lambda v: v**2.8,
    LINEAR_TRANSFER: lambda v: v,
    SRGB_TRANSFER: lambda v: np.where(v <= 0.04045, v / 12.92, ((v + 0.055) / 1.055) ** 2.4),
    17: lambda v: v**2.6,
}
_INTENT = imagecodecs.CMS.INTENT.RELATIVE_COLORIMETRIC
_CURVE_SAMPLES = np.linspace(0, 1, 1024, dtype=np.float32)


def create_profile(chromaticities: Sequence[float] | None, curve: Curve) -> bytes:
    """Return an RGB ICC profile, or a gray one if `chromaticities` is None."""
    table = np.round(65535 * curve(_CURVE_SAMPLES).clip(0, 1)).astype(np.uint16)
    if chromaticities is None:
        return imagecodecs.cms_profile("gray", transferfunction=table)
    return imagecodecs.cms_profile(
        "rgb", whitepoint=chromaticities[:2], primaries=chromaticities[2:], transferfunction=table
    )


def resolve_cicp(primaries: int, transfer: int, icc_profile: bytes | None = None) -> dict[str, Any]:
    """Return the `Frame.info` entries of a CICP color space. `icc_profile` takes precedence, except over HDR."""
    if icc_profile and transfer not in _HDR_TRANSFERS:
        return {"icc_profile": icc_profile}
    primaries = SRGB_PRIMARIES if primaries in (0, UNSPECIFIED) else primaries
    transfer = SRGB_TRANSFER if transfer in (0, UNSPECIFIED) else transfer
    if (cicp := bytes([primaries, transfer, 0, 1])) == SRGB_CICP:
        return {}
    if primaries in CHROMATICITIES and transfer in TRANSFER_CURVES:  # many viewers and formats know only ICC
        return {"cicp": cicp, "icc_profile": create_profile(CHROMATICITIES[primaries], TRANSFER_CURVES[transfer])}
    return {"cicp": cicp}


def requires_cicp(info: dict[str, Any]) -> bool:
    """Return whether no ICC profile in `info` describes its color space, as with HDR or a narrow range."""
    _, transfer, _, is_full_range = cicp = info.get("cicp", SRGB_CICP)
    return cicp != SRGB_CICP and (transfer in _HDR_TRANSFERS or not is_full_range or "icc_profile" not in info)


def describe_color_space(info: dict[str, Any]) -> str:
    """Return the entry of `info` that defines its color space, for an error message."""
    if "cicp" in info:
        primaries, transfer, _, is_full_range = info["cicp"]
        notes = ", HDR" * (transfer in _HDR_TRANSFERS) + ", narrow range" * (not is_full_range)
        return f"CICP primaries={primaries}, transfer={transfer}{notes}"
    if profile := info.get("icc_profile"):
        return f"ICC profile {ImageCms.getOpenProfile(io.BytesIO(profile)).profile.profile_description!r}"
    return ", ".join(f"{key}={info[key]}" for key in ("gamma", "chromaticity", "srgb") if key in info)


def has_srgb_chunks(info: dict[str, Any]) -> bool:
    """Return whether a PNG's gamma and chromaticities in `info` are absent, overridden or close to those of sRGB."""
    srgb = CHROMATICITIES[SRGB_PRIMARIES]
    is_close = np.allclose([info.get("gamma", 1 / 2.2), *info.get("chromaticity", srgb)], [1 / 2.2, *srgb], atol=0.01)
    return is_close or any(key in info for key in ("icc_profile", "srgb", "cicp"))


def is_srgb(info: dict[str, Any]) -> bool:
    """Return whether the image looks the same without its color metadata, because viewers then assume sRGB."""
    if requires_cicp(info) or not (profile := info.get("icc_profile")):
        return not requires_cicp(info) and has_srgb_chunks(info)
    if profile[16:20] == b"GRAY":
        profile = _convert_profile(profile, is_gray=False)
    levels = np.arange(0, 256, 51, dtype=np.uint8)
    colors = np.stack(np.meshgrid(levels, levels, levels), -1).reshape(1, -1, 3)
    converted = imagecodecs.cms_transform(
        colors, imagecodecs.cms_profile("srgb"), profile, colorspace="rgb", outcolorspace="rgb", intent=_INTENT
    )
    return bool(np.abs(converted.astype(int) - colors).max() <= 3)


def fit_profile(info: dict[str, Any], is_gray: bool) -> dict[str, Any]:
    """Return `info` with an ICC profile that is valid for gray or for RGB pixels, since viewers discard any other."""
    if not (profile := info.get("icc_profile")):
        return info
    try:
        color_space = ImageCms.getOpenProfile(io.BytesIO(profile)).profile.xcolor_space.strip()
        if color_space == ("GRAY" if is_gray else "RGB"):
            return info
        if color_space in ("GRAY", "RGB"):
            return info | {"icc_profile": _convert_profile(profile, is_gray)}
        problem = f"is for {color_space} and not for its {'gray' if is_gray else 'RGB'} pixels"
    except (ImageCms.PyCMSError, imagecodecs.CmsError):
        problem = "is corrupt"
    warn_about_source(f"the image's ICC profile {problem}, so it was ignored")
    return {key: value for key, value in info.items() if key != "icc_profile"}


def _convert_profile(profile: bytes, is_gray: bool) -> bytes:
    """Turn an RGB profile into a gray one, or the reverse, so that each gray level keeps its luminance."""
    linear_profile = imagecodecs.cms_profile("gray", gamma=1.0)

    def measure_luminance(levels: NDArray[Any]) -> NDArray[Any]:
        ramp = np.dstack([levels] * 3) if is_gray else levels[None]
        color_space = "rgb" if is_gray else "gray"
        return imagecodecs.cms_transform(
            ramp, profile, linear_profile, colorspace=color_space, outcolorspace="gray", intent=_INTENT
        ).ravel()

    return create_profile(None if is_gray else CHROMATICITIES[SRGB_PRIMARIES], measure_luminance)
