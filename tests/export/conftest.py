from functools import cache

import pytest

from support import cli


@pytest.fixture(scope="session")
def builtin_header():
    return cache(lambda tune="throughput": cli("header", "--tune", tune).out)
