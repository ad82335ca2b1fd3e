import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real data sets, which is not part of the repository."""
    beside = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("SFUMATO_DATA", beside))
    if not folder.is_dir():
        pytest.skip("set SFUMATO_DATA to the folder of real data sets")
    return folder


def pytest_collection_modifyitems(items):
    """`make test` leaves out the statistical checks, and what needs other programs or real data."""
    for item in items:
        is_slow = item.path.parent.name in ("quality", "gpu", "dask")
        if is_slow or {"cluster", "browser", "shared_data"} & set(
            getattr(item, "fixturenames", ())
        ):
            item.add_marker(pytest.mark.slow)
