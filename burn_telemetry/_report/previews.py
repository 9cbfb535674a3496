"""Stored values in the forms that a browser shows."""

from burn_telemetry._capture.kinds import preview
from burn_telemetry._capture.kinds.kind import clipped

__all__ = ["clipped", "preview"]
