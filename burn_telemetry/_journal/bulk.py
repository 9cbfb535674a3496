"""The earlier home of `Reader.parts`, until verify has moved to that."""

from burn_telemetry._journal.reader import Reader

read_parts = Reader.parts
