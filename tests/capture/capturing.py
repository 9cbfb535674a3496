"""Capturing one value outside of a run."""

from burn_telemetry._capture.kinds import capture
from burn_telemetry._capture.kinds.kind import Capturing


def _refuse(part, value, error):
    raise error


def capture_media(value):
    return capture(value, Capturing(lambda stored: stored, str, _refuse, lambda *_: None))
