from pathlib import Path

import pytest

from dataflow.stores.formats.files import read_records, write_records


@pytest.fixture
def load(tmp_path):
    """Reads text or bytes as a file."""

    def load(content, name="data.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return list(read_records(path, **options))

    return load


@pytest.fixture(scope="session")
def round_trip(tmp_path_factory):
    """Exports records, and imports them again."""
    folder = tmp_path_factory.mktemp("round_trip")

    def round_trip(records, name, **options):
        assert write_records(folder / name, lambda: [records[:1], [], records[1:]]) == len(records)
        return list(read_records(folder / name, **options))

    return round_trip


@pytest.fixture
def public_data():
    folder = Path(__file__).parents[4] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data is not beside the checkout")
    return folder
