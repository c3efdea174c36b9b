import pytest

from sr_kernels.ops.hfem.signature import BlockOptions, Branch
from sr_kernels.ops.imdb import Options
from sr_kernels.runtime.signature import flatten_options, iter_option_names, unflatten_options


def test_nested_options_are_flattened_with_their_names():
    options = BlockOptions(2, (Branch(3, 5, 4), Branch(7, 9, 6)))
    assert flatten_options(options) == [2, 3, 5, 4, 7, 9, 6]
    assert list(iter_option_names(options))[::3] == ["groups", "branches.0.dilation", "branches.1.dilation"]
    assert repr(unflatten_options(BlockOptions, flatten_options(options))) == repr(options)


def test_flags_are_flattened_to_integers():
    assert repr(flatten_options(Options(True, False, 4))) == "[1, 0, 4]"
    assert repr(unflatten_options(Options, [1, 0, 4])) == repr(Options(True, False, 4))


@pytest.mark.parametrize(("options_type", "integer_count"), [(Options, 2), (Options, 4), (BlockOptions, 3)])
def test_a_wrong_integer_count_is_rejected(options_type, integer_count):
    with pytest.raises(ValueError, match="does not match the fields"):
        unflatten_options(options_type, [1] * integer_count)
