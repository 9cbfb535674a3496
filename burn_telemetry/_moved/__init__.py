"""Earlier homes of public classes. This folder is on the package's `__path__`."""
