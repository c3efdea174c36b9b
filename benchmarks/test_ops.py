import pytest

from .layers import OPS, build_case


@pytest.mark.parametrize(("width", "height"), [(64, 64), (320, 180)])
@pytest.mark.parametrize("name", OPS)
def test_speed(record_speed, name, width, height):
    record_speed("ops", name, *build_case(name, 1, height, width))
