"""The ranks of one job, all in the test's own process."""

import os
from unittest import mock

import burn_telemetry as bt


def as_rank(rank, size, destinations, folder="run", launch=0):
    """`launch` tells the restarts of a job apart."""
    place = {"RANK": str(rank), "WORLD_SIZE": str(size)}
    address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(launch + 1)}
    with mock.patch.dict(os.environ, place | address if size > 1 else {}):
        return bt.Run(destinations, folder, "job", resume="always", close_timeout=120)
