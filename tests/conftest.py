import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# The suite runs in two processes, and its models are too small to gain from threads.
for variable in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(variable, "1")

# Digits and counts of calls are a CPU's. For a GPU: CUDA_VISIBLE_DEVICES=0 pytest tests/fast/test_gpu.py
os.environ.setdefault("CUDA_VISIBLE_DEVICES", "")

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
