import io

import pytest

from sfumato import read_table


@pytest.fixture
def read():
    """`read_table` on text or bytes."""

    def read(content, **options):
        data = content.encode() if isinstance(content, str) else content
        return read_table(io.BytesIO(data), **options)

    return read


@pytest.fixture
def column(read):
    """Read cells as one column of a table."""

    def column(*cells, separator=",", **options):
        quoted = ['"' + cell.replace('"', '""') + '"' for cell in cells]
        lines = [f"r{row}{separator}{cell}" for row, cell in enumerate(quoted)]
        return read("\n".join([f"id{separator}x", *lines]), **options)["x"]

    return column
