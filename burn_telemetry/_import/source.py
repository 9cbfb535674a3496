"""The folder that is imported. It is someone else's data: only read, and never left."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, BinaryIO

import yaml

from burn_telemetry._capture.arrays import check_size
from burn_telemetry._capture.kinds.kind import MAX_FILE_BYTES
from burn_telemetry._capture.plain import plain
from burn_telemetry._model.site_files import reason

_LARGEST_YAML = 4_000_000


class Source:
    def __init__(self, root: Path) -> None:
        self.root = Path(os.path.realpath(root))

    def label(self, path: Path) -> str:
        """What messages call a path in the source."""
        return path.relative_to(self.root).as_posix() if path != self.root else path.name

    def upwards(self, folder: Path) -> list[Path]:
        """`folder` and those above it, as far as the root."""
        return [each for each in (folder, *folder.parents) if each.is_relative_to(self.root)]

    def open(self, path: Path) -> BinaryIO:
        """Raises `ValueError`, with the reason, for anything but a file within the source."""
        real = Path(os.path.realpath(path))
        if not real.is_relative_to(self.root):
            raise ValueError("it is a link that leaves the imported folder")
        if not os.path.isfile(real):  # reading a pipe could wait for ever
            raise ValueError("it is no file" if os.path.exists(real) else "it is missing")
        try:
            return real.open("rb")
        except OSError as error:
            raise ValueError(f"it cannot be read ({error.strerror})") from None

    def read(self, path: Path, limit: int = MAX_FILE_BYTES) -> bytes:
        with self.open(path) as file:
            check_size(os.fstat(file.fileno()).st_size, limit, "bytes")
            return file.read()

    def settings(self, path: Path, kind: type[Any], problems: list[str]) -> Any:
        """The dict or list in a YAML file. It is empty if there is none, or it cannot be read."""
        if not os.path.lexists(path):
            return kind()
        try:
            data = plain(yaml.load(self.read(path, _LARGEST_YAML), _DataLoader))
            if not isinstance(data, kind | None):
                raise ValueError(f"it holds no {kind.__name__}")
        except (ValueError, yaml.YAMLError, RecursionError) as error:
            problems.append(f"{self.label(path)} is left out: {reason(error)}")
            return kind()
        return data or kind()


class _DataLoader(yaml.SafeLoader):
    """Reads the Python objects that Lightning dumps as the data in them, and builds none."""

    def untagged(self, tag: str, node: yaml.Node) -> Any:
        if isinstance(node, yaml.MappingNode):
            return self.construct_mapping(node)
        if isinstance(node, yaml.SequenceNode):
            items = self.construct_sequence(node)
            is_path = ":pathlib." in tag and all(isinstance(item, str) for item in items)
            return os.path.join("", *items) if is_path else items
        return node.value or tag.rpartition(":")[2]


_DataLoader.add_multi_constructor("", _DataLoader.untagged)
