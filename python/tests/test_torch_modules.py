import pytest
import torch
from torch.testing import assert_close

import gradfuse.torch

TRACKED = {"track_running_stats": True, "affine": True}


@pytest.mark.parametrize(
    ("name", "arguments", "options", "shape"),
    [
        ("LayerNorm", [5], {}, [3, 5]),
        ("RMSNorm", [5], {}, [3, 5]),
        ("GroupNorm", [2, 4], {}, [3, 4, 5]),
        ("BatchNorm1d", [4], {}, [3, 4]),
        ("BatchNorm2d", [4], {"momentum": None}, [3, 4, 2, 5]),
        ("BatchNorm3d", [4], {"track_running_stats": False}, [3, 4, 2, 2, 2]),
        ("InstanceNorm1d", [4], {}, [4, 5]),
        ("InstanceNorm2d", [4], TRACKED, [3, 4, 2, 5]),
        ("InstanceNorm3d", [4], {}, [3, 4, 2, 2, 2]),
    ],
)
def test_a_module_trains_and_evaluates_as_pytorchs(name, arguments, options, shape):
    def history(package):
        torch.manual_seed(0)
        module = getattr(package, name)(*arguments, **options).double()
        results = []
        for is_training in [True, True, False]:
            x = torch.randn(shape, dtype=torch.float64, requires_grad=True)
            y = module.train(is_training)(x)
            results.append((y, torch.autograd.grad(y.sin().sum(), [x, *module.parameters()])))
        return results, module.state_dict()

    assert_close(history(gradfuse.torch), history(torch.nn))
