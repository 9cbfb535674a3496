"""One run, read back."""
