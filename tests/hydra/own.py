"""Classes that an app's configs name by `_target_`."""

from dataclasses import dataclass
from typing import ClassVar

import burn_telemetry as bt


@dataclass(kw_only=True)
class Pager(bt.Destination):
    number: str
    retries: int = 1
    client: object = None

    @classmethod
    def of_team(cls, team) -> "Pager":
        return cls(number=team)

    def write(self, records):
        pass


def pager_for(team) -> bt.Destination:
    return Pager(number=team)


def maybe_pager(team) -> "bt.Destination | None":
    return Pager(number=team)


def unannotated():
    raise AssertionError("it was called")


class Handmade(bt.Destination):
    def __init__(self, size=1):
        super().__init__()
        self.size = size

    def write(self, records):
        pass


@dataclass(kw_only=True)
class NeedsSdk(bt.Destination):
    requires: ClassVar = {"no_such_sdk": "such-sdk>=2"}


class Foreign:
    """Stands for a Lightning logger, which is the app's to make."""

    def __init__(self, **options):
        raise AssertionError("it was instantiated")
