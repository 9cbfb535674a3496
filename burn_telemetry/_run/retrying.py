"""The earlier home of these two."""

from burn_telemetry._journal.claims import create_first
from burn_telemetry._journal.retrying import retried

__all__ = ["create_first", "retried"]
