import pytest

from mink_core.ops.capacity import CapacityPlan


@pytest.fixture(params=["exact", "padded"])
def capacity_mode(request):
    """Run the test in both modes. Padded mode takes the code paths of CUDA."""
    if request.param == "exact":
        yield request.param
    else:
        with CapacityPlan().activate():
            yield request.param
