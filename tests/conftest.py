import gc
import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

# Generate the same examples on every run, with no deadline, because the first call may compile Numba kernels.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=30,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")

# Make full collections rare, as the CLI does: each one traverses every object that importing torch creates.
gc.set_threshold(*gc.get_threshold()[:2], 300)


@pytest.fixture(scope="session")
def rendered_panel_titles():
    return set()


@pytest.fixture(autouse=True)
def skip_repeated_validation_images(rendered_panel_titles, monkeypatch):
    """Render each kind of validation image once per session, to shorten training tests. Panels are still built."""
    from mink_core.visualization.rendering import render_panels

    def render_new_panels(panels):
        if (titles := tuple(panel.title for panel in panels)) in rendered_panel_titles:
            return np.zeros((1, 1, 3), np.uint8)
        rendered_panel_titles.add(titles)
        return render_panels(panels)

    monkeypatch.setattr("mink_core.training.logger.render_panels", render_new_panels)


@pytest.fixture(scope="session")
def samples():
    """The directory of real scans in MINK_FLOW_SAMPLES. The test is skipped if the variable is unset."""
    sample_directory = os.environ.get("MINK_FLOW_SAMPLES")
    if not sample_directory:
        pytest.skip("MINK_FLOW_SAMPLES is not set")
    return Path(sample_directory)


@pytest.fixture(scope="session")
def minkowski():
    """The engine's name. Without MinkowskiEngine, the test is skipped unless MINK_FLOW_REQUIRE_MINKOWSKI is set."""
    if not os.environ.get("MINK_FLOW_REQUIRE_MINKOWSKI"):
        pytest.importorskip("MinkowskiEngine")
    return "minkowski"


@pytest.fixture(params=["builtin", "minkowski"])
def engine_name(request):
    return request.getfixturevalue("minkowski") if request.param == "minkowski" else "builtin"


@pytest.fixture
def set_thread_count():
    """`torch.set_num_threads`, which also applies to the element kernels. The count is restored after the test."""
    import torch

    initial_count = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(initial_count)
