import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=30,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def public_data():
    """The folder of public data sets, which are not part of the project."""
    if not (folder := os.environ.get("OUTFOLD_DATA")) or not Path(folder).is_dir():
        pytest.skip("Set OUTFOLD_DATA to the folder of public data sets.")
    return Path(folder)
