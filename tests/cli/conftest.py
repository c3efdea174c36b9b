from pathlib import Path
from types import SimpleNamespace

import pytest
from PIL import Image
from skimage import data

from sr_kernels.cli import main


def list_files(directory="."):
    return sorted(path.relative_to(directory).as_posix() for path in Path(directory).rglob("*") if path.is_file())


def load_image(path):
    with Image.open(path) as image:
        image.load()
        return image


@pytest.fixture
def run_cli(capsys, tmp_path, monkeypatch):
    """Return a function that runs the CLI in an empty working directory."""
    monkeypatch.chdir(tmp_path)

    def invoke_main(*arguments):
        try:
            exit_code = main([str(argument) for argument in arguments])
        except SystemExit as system_exit:
            exit_code = system_exit.code
        out, err = capsys.readouterr()
        return SimpleNamespace(exit_code=exit_code, out=out, err=err)

    return invoke_main


@pytest.fixture
def save_photo(tmp_path):
    """Return a function that saves a crop of a photo under `tmp_path`."""

    def save_crop(name, width=23, height=17, mode="RGB", **options):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(data.chelsea()[100 : 100 + height, 150 : 150 + width]).convert(mode).save(path, **options)
        return path

    return save_crop
