"""A busy rank is waited for, and a silent one is not."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import torch
import torch.distributed as distributed

from harken.errors import HarkenError
from harken.training import team
from harken.training.team import Team

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the loopback interface is named for Linux")


@pytest.fixture
def ranks(monkeypatch):
    """Two ranks in this process, connected by gloo, whose collectives time out after a second."""
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setattr(team, "_HEARTBEAT_SECONDS", 0.02)
    store = distributed.HashStore()

    def connect(rank):
        group = distributed.ProcessGroupGloo(store, rank, 2, timedelta(seconds=60))
        group.set_timeout(timedelta(seconds=1))
        return Team(torch.device("cpu"), rank, 2, group)

    with ThreadPoolExecutor(2) as pool:
        return [*pool.map(connect, range(2))]


@pytest.mark.parametrize("message", ["short", "long" * 100])
def test_a_rank_may_be_busy_for_longer_than_the_timeout(ranks, message):
    def work_slowly():
        threading.Event().wait(1.3)
        return message

    with ThreadPoolExecutor(2) as pool:
        assert [*pool.map(lambda rank: rank.lead(work_slowly), ranks)] == [message, message]


def test_a_silent_rank_causes_an_error_that_says_how_to_resume(ranks):
    with pytest.raises(HarkenError, match=r"lost contact .* resume"):
        ranks[0].gather(lambda: 1)
