import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# The suite runs in two processes, and its models are too small to gain from threads.
for variable in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(variable, "1")

# Digits and counts of calls are a CPU's, so only `make gpu-check` sees a GPU, even where a cluster names one.
if not os.environ.get("GPU_CHECK"):
    os.environ["CUDA_VISIBLE_DEVICES"] = ""

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=25,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    """The public test data, which live beside the checkout."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip(f"no public test data in {folder}")
    return folder
