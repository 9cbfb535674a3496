"""Delivering stored runs, through the same workers and cursors as a live run."""
