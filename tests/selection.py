"""Which tests a run takes: markers by folder, and the shards through which CI rotates the slow tests."""

import argparse
import hashlib
import re
from pathlib import Path

import pytest

TESTS = Path(__file__).parent
#: A test in one of these folders gets the marker of the same name.
MARKED_FOLDERS = ("e2e", "services")


def parse_shard(text):
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise argparse.ArgumentTypeError(f"{text!r} is not K/N with K from 1 to N, such as 2/6")
    return int(match[1]), int(match[2])


def shard_of(item, shards):
    """Return the shard of a test, from 1 to `shards`, or None if it is quick or always run.

    It depends on the test's name alone, so that adding a test moves no other.
    """
    if not item.get_closest_marker("slow") or item.get_closest_marker("readme"):
        return None
    # A file of service tests stays together, since its tests share a service that is slow to start.
    name = item.nodeid.partition("::")[0] if item.get_closest_marker("services") else item.nodeid
    return 1 + int(hashlib.sha256(name.encode()).hexdigest(), 16) % shards


def pytest_addoption(parser):
    parser.addoption(
        "--shard",
        type=parse_shard,
        metavar="K/N",
        help="run only shard K of N of the slow tests that lack the marker `readme`",
    )


def pytest_report_header(config):
    if shard := config.getoption("shard"):
        return "slow tests: shard {} of {}".format(*shard)
    return None


def pytest_itemcollected(item):
    for folder in MARKED_FOLDERS:
        if item.path.is_relative_to(TESTS / folder):
            item.add_marker(getattr(pytest.mark, folder))


def pytest_collection_modifyitems(config, items):
    if not config.getoption("shard"):
        return
    chosen, shards = config.getoption("shard")
    config.hook.pytest_deselected(items=[item for item in items if shard_of(item, shards) != chosen])
    items[:] = [item for item in items if shard_of(item, shards) == chosen]
