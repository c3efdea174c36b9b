import pytest
from PIL import Image

from sr_kernels.training.layouts import find_pairs


@pytest.fixture
def find_names(tmp_path):
    """Return a function that saves square images, given as `name:side`, and lists the pairs at scale 4."""

    def save_and_find(files, roots=("",), split="train"):
        for name, side in (file.split(":") for file in files.split()):
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            Image.new("RGB", (int(side), int(side))).save(tmp_path / f"{name}.png")
        pairs = find_pairs([tmp_path / root for root in roots], 4, split)
        return [" ".join(p.relative_to(tmp_path).with_suffix("").as_posix() for p in pair if p) for pair in pairs]

    return save_and_find


@pytest.mark.parametrize(
    "template",
    [
        "GT/{} LQ/{}",
        "hq/{} Lq/{}",
        "HR/{} LQ/{}",
        "GT/{} LR_bicubic/X4/{}x4",
        "trainH/{} trainL/{}",
        "TRAINH/{} TRAINL/{}",
        "trainGT/{} trainLQ/{}",
        "GTmod12/{} LRbicx4/{}",
        "HighRes/{} LowRes/{}",
        "high_res/a/{} low_res/a/{}",
        "train_target/{} train_input/{}",
        "photos/{} photos_x4/{}",
        "{}_HR {}_LR",
        "{}-gt {}-lq",
        "bird{}HR bird{}LR",
        "hr_{} lr_{}",
        "{}_HR {}_LR4",
        "{}_HR {}",
        "HR/{}_HR LR/{}_LR",
        "HR/Bird{}_HR_x4 LR/bird{}_LRBI_x4",
    ],
)
def test_usual_names_are_paired(find_names, template):
    expected = [template.format(name, name) for name in ("10", "11")]
    assert find_names(" ".join(pair.replace(" ", ":17 ") + ":4" for pair in expected)) == expected


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ("GT/1:16 LQ/x2/1:8 LQ/x4/1:4", ["GT/1 LQ/x4/1"]),
        ("HR/1_HR:16 LR/1_LR_x2:8 LR/1_LR_x4:4", ["HR/1_HR LR/1_LR_x4"]),
        ("GT/a/1:16 GT/b/1:16 LQ/a/1:4 LQ/b/1:4", ["GT/a/1 LQ/a/1", "GT/b/1 LQ/b/1"]),
        ("trainH/1:16 trainL/1:4 valH/1:16 valL/1:4", ["trainH/1 trainL/1"]),
        ("train/HR/1:16 train/LQ/1:4 test/HR/2:16 test/LQ/2:4", ["train/HR/1 train/LQ/1"]),
        ("GT/1:16 LQ/1:4 photos/2:16", ["GT/1 LQ/1", "photos/2"]),
        (
            "High-Tatras/1:16 Low-Countries/1:16 test/Mustang-GT:16",
            ["High-Tatras/1", "Low-Countries/1", "test/Mustang-GT"],
        ),
        ("a/1:16 b/1:12 b/2:4 b/2_small:4", ["a/1", "b/1", "b/2", "b/2_small"]),
    ],
)
def test_mixed_layouts(find_names, files, expected):
    assert find_names(files) == expected


def test_pairs_are_found_across_roots(find_names):
    assert find_names("GT/1:16 LQ/1:4", roots=["LQ", "GT"]) == ["GT/1 LQ/1"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ("a/1:16 b/1:4", r"a/1\.png is 4 times the size of .*b/1\.png"),
        ("a/1:18 b/c/1x4:5", "cannot both be targets"),
        ("HR/1:16 LR/1:4 LQ/1:4", "cannot both be targets"),
        ("photo:4 photo_x4:16", "cannot both be targets"),
        ("GT/1:16 LQ/1:8", r"\(16x16\) and .* \(8x8\) are named as a pair"),
        ("GT/1:4 LQ/1:16", "not in the ratio of scale=4"),
        ("GT/1:16 LQ/1:4 LR/1:4", "ambiguous"),
        ("GT/1:16 LQ/1:4 LQ/2:4", r"LQ/2\.png has no x4 counterpart"),
        ("1_HR:16 1_LR:4 2_HR:16", r"2_HR\.png has no x4 counterpart"),
    ],
)
def test_ambiguous_layout_is_rejected(find_names, files, message):
    with pytest.raises(ValueError, match=message):
        find_names(files)


def test_unmatched_lr_directory_is_reported(find_names):
    with pytest.warns(UserWarning, match="other_LR does not match"):
        assert find_names("HR/1:16 other_LR/1:4") == ["HR/1"]


@pytest.mark.parametrize(
    ("hr_name", "lr_name"),
    [("GT/a.png", "LQ/a_blur.png"), ("HR/0001.png", "LQ/X4/0001x4m.png"), ("trainH/1.png", "trainL/2.png")],
)
def test_lr_directory_without_matching_names_is_rejected(tmp_path, hr_name, lr_name):
    for name, size in ((hr_name, 16), (lr_name, 4)):
        (tmp_path / name).parent.mkdir(parents=True)
        Image.new("RGB", (size, size)).save(tmp_path / name)
    with pytest.raises(ValueError, match=f"{lr_name} is in a directory of low-resolution images"):
        find_pairs(tmp_path, 4, "train")
