"""The commands' arguments and help."""

import argparse
import re
from pathlib import Path
from typing import NoReturn

from .. import __version__
from .messages import escape_control_characters

DEFAULT_MODEL = "fecan-tiny"
DEFAULT_SCALE = 4


class _SingleLineErrorParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {escape_control_characters(message)} (see {self.prog} --help)\n")


def _parse_positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive integer")
    return int(text)


def _parse_size(text: str) -> tuple[int, int]:
    sides = re.split("[xX\u00d7]", text)
    if len(sides) != 2:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 320x180")
    return _parse_positive_int(sides[0]), _parse_positive_int(sides[1])


def _parse_point(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"\s*(\d+)\s*,\s*(\d+)\s*", text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a point such as 120,80")
    return int(match[1]), int(match[2])


def build_parser() -> argparse.ArgumentParser:
    parser = _SingleLineErrorParser(
        prog="sr-kernels", description="Super-resolution with FECAN, EIMDN and IMDN on fused kernels."
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add_command(name: str, summary: str) -> argparse.ArgumentParser:
        subparser = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        subparser.add_argument("--device", help="cpu, cuda, cuda:1, ... (default: cuda if available)")
        return subparser

    def add_scale_option(
        subparser: argparse.ArgumentParser, default: str = f"that of the weights file, or {DEFAULT_SCALE}"
    ) -> None:
        subparser.add_argument("--scale", type=int, choices=(2, 3, 4), help=f"default: {default}")

    def add_model_options(subparser: argparse.ArgumentParser, accepted: str) -> None:
        subparser.add_argument("--model", default=DEFAULT_MODEL, help=f"{accepted} (default: {DEFAULT_MODEL})")
        add_scale_option(subparser)

    subparser = add_command("upscale", "upscale images")
    subparser.add_argument("inputs", nargs="+", type=Path, metavar="INPUT", help="an image, or a directory of images")
    subparser.add_argument("-o", "--output", metavar="FILE|DIR", help="default: next to each input, as photo_x4.png")
    add_model_options(subparser, "a name or a weights file")
    dtypes = ("float32", "float16", "bfloat16", "float64")
    subparser.add_argument(
        "--dtype", choices=dtypes, help="default: float16 for 8-bit images on a GPU with tensor cores, else float32"
    )
    subparser.add_argument(
        "--format", metavar="SUFFIX", help="png, jpg, webp, avif, tif, ... (default: png, if it can store the image)"
    )
    subparser.add_argument("--quality", type=_parse_positive_int, metavar="N", help="1 to 100, for a lossy format")
    existing_outputs = subparser.add_mutually_exclusive_group()
    existing_outputs.add_argument("--overwrite", action="store_true", help="overwrite existing outputs")
    existing_outputs.add_argument("--skip-existing", action="store_true", help="skip each image whose output exists")
    subparser.add_argument("--keep-gps", action="store_true", help="keep a photo's GPS position")

    subparser = add_command("eval", "score a model by PSNR and SSIM")
    subparser.add_argument("directories", nargs="+", type=Path, metavar="HR_DIR", help="high-resolution images")
    add_model_options(subparser, "a name, a weights file or bicubic")
    subparser.add_argument("--lr", type=Path, metavar="DIR", help="low-resolution inputs (default: downsample HR_DIR)")
    subparser.add_argument("--json", action="store_true", help="print a list with one object per directory")

    subparser = add_command("train", "train a model")
    subparser.add_argument("recipe", metavar="RECIPE", help="a TOML file, or a name in the zoo such as fecan-tiny-x4")
    data_help = "photos, or HR and LR directories as in DIV2K; may be repeated"
    subparser.add_argument("--data", type=Path, required=True, action="append", metavar="DIR", help=data_help)
    subparser.add_argument("--out", type=Path, required=True, metavar="DIR", help="the output directory")
    subparser.add_argument("--valid", type=Path, metavar="DIR", help="validation images, which select best.safetensors")
    subparser.add_argument(
        "--steps", type=_parse_positive_int, metavar="N", help="training steps (default: the recipe's)"
    )
    add_scale_option(subparser, "the recipe's")
    subparser.add_argument(
        "--weights", type=Path, metavar="FILE", help="initial weights, which may be for another scale"
    )
    subparser.add_argument("--resume", action="store_true", help="resume the run in --out, if there is one")

    subparser = add_command("export", "write a model as an ONNX file")
    subparser.add_argument("model", metavar="MODEL", help="a name or a weights file")
    subparser.add_argument("-o", "--output", type=Path, required=True, metavar="FILE.onnx")
    add_scale_option(subparser)
    subparser.add_argument("--overwrite", action="store_true", help="overwrite an existing output")

    subparser = add_command("explain", "visualize a model's attribution map and feature maps")
    subparser.add_argument("image", type=Path, metavar="IMAGE", help="a low-resolution input")
    subparser.add_argument("-o", "--output", type=Path, metavar="DIR", help="default: next to the image")
    add_model_options(subparser, "a name or a weights file")
    subparser.add_argument(
        "--at", type=_parse_point, metavar="X,Y", help="the center of the window (default: the image's)"
    )
    subparser.add_argument(
        "--window",
        type=_parse_positive_int,
        default=4,
        metavar="N",
        help="attribution window size in pixels (default: 4)",
    )
    subparser.add_argument(
        "--context", type=_parse_positive_int, default=64, metavar="N", help="input crop size in pixels (default: 64)"
    )
    subparser.add_argument("--overwrite", action="store_true", help="overwrite existing outputs")

    subparser = add_command("bench", "benchmark a model against eager PyTorch")
    add_model_options(subparser, "a name or a weights file")
    subparser.add_argument(
        "--size", type=_parse_size, default=(320, 180), metavar="WxH", help="input size (default: 320x180)"
    )
    subparser.add_argument(
        "--rounds", type=_parse_positive_int, default=7, metavar="N", help="timing repetitions (default: 7)"
    )
    subparser.add_argument(
        "--compile", action="store_true", help="time torch.compile too, which takes minutes to start"
    )

    add_command("info", "show versions, devices, and which backend runs and why")
    return parser
