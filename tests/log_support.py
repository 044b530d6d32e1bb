"""What the tests of log formats share."""

from datetime import datetime, timedelta
from pathlib import Path

import pytest

from evenbench.logparse.figures import training_record
from evenbench.logparse.reading import read_job
from evenbench.util.progress import Progress


def written(content, name="job.log"):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else "".join(content).encode())
    return path


def read(path, **given):
    """Return a job's facts, figures and warnings in one dict."""
    facts, record = training_record(read_job([Path(path)], Progress()), "job", given, None)
    return facts | record.reported | record.derived | {"warnings": " ".join(record.warnings)}


def assert_gives(path, **expected):
    found = read(path)
    assert {name: found.get(name) for name in expected} == pytest.approx(expected)


def date(seconds):
    return datetime(2026, 3, 2, 9) + timedelta(seconds=seconds)
