"""Turning what other loggers left on disk into runs."""
