"""Sample images: each run's latest under each name, small enough to mail."""

from __future__ import annotations

import base64
import io
from collections import Counter
from typing import NamedTuple

from burn_telemetry._journal.blocks import Array
from burn_telemetry._journal.reader import MALFORMED
from burn_telemetry._model.values import Image
from burn_telemetry._read.columns import Columns

_BUDGET = 700_000
_LONGEST_SIDE = 360
_MOST_NAMES = 6
_MOST_RUNS = 12
_SMALL_PNG = 12_000


class Picture(NamedTuple):
    run: str
    step: int
    caption: str
    address: str


class Gallery:
    """Takes runs best first, until it is full. A picture that several have is kept once."""

    def __init__(self) -> None:
        self.pictures: dict[str, list[Picture]] = {}
        self._runs: Counter[str] = Counter()
        self._room = _BUDGET

    def add(self, run: str, columns: Columns, names: list[str]) -> None:
        for name in names:
            full = len(self.pictures) >= _MOST_NAMES and name not in self.pictures
            if self._room <= 0 or full or self._runs[name] >= _MOST_RUNS:
                continue
            latest = columns.unresolved(name)[-1]
            if not isinstance(latest.value, dict) or latest.value.get("kind") != "image":
                continue
            if isinstance(image := columns.resolve(latest.value), Image):
                try:
                    address = _data_address(image.data)
                except (*MALFORMED, IndexError):
                    continue
                self._runs[name] += 1
                picture = Picture(run, latest.step, str(image.caption or "")[:300], address)
                row = self.pictures.setdefault(name, [])
                if all(picture[1:] != other[1:] for other in row):
                    self._room -= len(address)
                    row.append(picture)


def _data_address(array: Array) -> str:
    import PIL.Image

    picture = PIL.Image.fromarray(array[..., 0] if array.shape[2] == 1 else array)
    picture.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    forms = {"png": io.BytesIO()}
    picture.save(forms["png"], "PNG")
    if forms["png"].tell() > _SMALL_PNG and picture.mode != "RGBA":
        picture.save(forms.setdefault("jpeg", io.BytesIO()), "JPEG", quality=85)
    kind = min(forms, key=lambda kind: forms[kind].tell())
    return f"data:image/{kind};base64,{base64.b64encode(forms[kind].getvalue()).decode()}"
