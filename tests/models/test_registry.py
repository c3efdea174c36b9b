"""Every named model: its published size, and its kernels against its layers."""

import pytest
import torch

import sr_kernels as srk
from sr_kernels.benchmarking import count_work

from ..equivalence import assert_module_matches, randomize_parameters

SIZES = {  # parameters at x2, x3 and x4, and GMAC at x4 to 1280x720
    "fecan-tiny": ((107_294, 112_979, 120_938), "6.68"),
    "fecan-light": ((731_874, 739_179, 749_406), "41.5"),
    "fecan": ((3_155_436, 3_168_411, 3_186_576), "179.2"),
    "eimdn-s": ((436_756, 445_411, 457_528), "45.8"),
    "eimdn-l": ((789_532, 798_187, 810_304), "85.1"),
    "imdn": ((694_404, 703_059, 715_176), "40.9"),
}

every_model = pytest.mark.parametrize("name", srk.list_models())


@every_model
def test_parameters_and_multiply_adds(name):
    parameters, gmac = SIZES[name]
    models = [srk.create_model(name, scale) for scale in (2, 3, 4)]
    assert tuple(sum(p.numel() for p in model.parameters()) for model in models) == parameters
    counted = count_work(models[-1], [torch.empty(1, 3, 180, 320)])[0] / 1e9
    assert f"{counted:.{len(gmac.split('.')[1])}f}" == gmac


@pytest.mark.parametrize("scale", [2, 3, 4])
@every_model
def test_fused_network_matches_its_layers(name, scale, instruction_set):
    assert_module_matches(randomize_parameters(srk.create_model(name, scale), gain=0.4), torch.rand(1, 3, 23, 19))


@every_model
def test_an_empty_batch(name, launches):
    assert srk.create_model(name)(torch.rand(0, 3, 5, 6)).shape == (0, 3, 20, 24)
