import pytest

from all.datasets import read_dataset


@pytest.fixture
def read(tmp_path):
    """Reads text as a CSV file, with other text as its columns file."""

    def read(text, columns=None, columns_encoding="utf-8", **options):
        (tmp_path / "log.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        if columns is not None:
            (tmp_path / "columns.toml").write_text(columns, columns_encoding)
        return read_dataset(tmp_path / "log.csv", None if columns is None else tmp_path / "columns.toml", **options)

    return read
