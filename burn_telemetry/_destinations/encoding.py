"""Stored values in the file formats that backends show: PNG, GIF, WAV and Markdown."""

from __future__ import annotations

import io
import json
import re
import wave
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from burn_telemetry._model.notices import printable
from burn_telemetry._model.values import Table

if TYPE_CHECKING:
    import PIL.Image

# An underscore between letters is not markup, and names such as `val_loss` stay readable raw.
_MARKUP = re.compile(r"[\\`*\[\]|&<>~]|(?<![^\W_])_|_(?![^\W_])")
_SURROGATE = re.compile("[\ud800-\udfff]")
# Not every Markdown dialect lets a backslash escape these.
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "~": "&#126;"}
# In hundredths of a second. Browsers play anything shorter than 2 at 10 frames a second.
_SHORTEST_FRAME, _LONGEST_FRAME = 2, 65535


def png(array: Any) -> bytes:
    """A uint8 HWC image with 1, 3 or 4 channels."""
    buffer = io.BytesIO()
    _picture(array).save(buffer, "PNG", compress_level=3)
    return buffer.getvalue()


def gif(frames: Any, fps: float) -> bytes:
    """A uint8 THWC video, looping. GIF has no partial transparency, so alpha is dropped."""
    first, *rest = (_with_palette(_picture(frame[..., :3])) for frame in frames)
    duration = 10 * max(_SHORTEST_FRAME, round(min(100 / fps, _LONGEST_FRAME // len(frames))))
    buffer = io.BytesIO()
    first.save(buffer, "GIF", save_all=True, append_images=rest, duration=duration, loop=0)
    return buffer.getvalue()


def wav(samples: Any, rate: int) -> bytes:
    """Floats in -1..1, shaped (samples, channels), as 16-bit PCM."""
    import numpy as np

    pcm = (np.nan_to_num(samples).clip(-1, 1) * 32767).round().astype(np.int16)
    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as file:
        file.setnchannels(pcm.shape[1])
        file.setsampwidth(2)
        file.setframerate(rate)
        file.writeframes(pcm.tobytes())
    return buffer.getvalue()


def markdown_table(table: Table, line_break: str = "<br>") -> str:
    """A GitHub-style table whose cells stay text. Columns of numbers align right."""

    def line(cells: Iterable[Any]) -> str:
        return f"| {' | '.join(_cell(cell, line_break) for cell in cells)} |"

    if not table.columns:
        return ""
    kinds = [{type(row[i]) for row in table.rows} - {type(None)} for i in range(len(table.columns))]
    rule = line("---:" if found and found <= {int, float} else "---" for found in kinds)
    return "\n".join([line(table.columns), rule, *map(line, table.rows)])


def markdown_block(text: str) -> str:
    """`text` as a code block, which shows it exactly, whatever it holds."""
    longest = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * max(3, longest + 1)
    return f"{fence}\n{text}\n{fence}"


def markdown_yaml(data: Mapping[str, Any]) -> str:
    """Plain data, such as a run's config, as a block of YAML."""
    import yaml

    # Through JSON, for plain types, no anchors and no lone surrogates, which YAML refuses.
    clean = json.loads(_SURROGATE.sub("?", json.dumps(dict(data), ensure_ascii=False)))
    dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
    text = yaml.dump(clean, Dumper=dumper, sort_keys=False, allow_unicode=True, width=100)
    return markdown_block(text.removesuffix("\n"))


def utf8(text: str) -> str:
    """`text` with lone surrogates, as from an undecodable file name, spelled out."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def _cell(value: Any, line_break: str) -> str:
    if value is None:
        return ""
    lines = map(printable, re.split("\r\n|\n", str(value)))
    return line_break.join(_MARKUP.sub(_escape, line) for line in lines)


def _escape(match: re.Match[str]) -> str:
    return _ENTITIES.get(match[0]) or "\\" + match[0]


def _picture(array: Any) -> PIL.Image.Image:
    import PIL.Image

    return PIL.Image.fromarray(array[..., 0] if array.shape[-1] == 1 else array)


def _with_palette(frame: PIL.Image.Image) -> PIL.Image.Image:
    """A frame of up to 256 colours stays exact. Others get a palette by the fast method.

    Left to itself, Pillow takes at least 40 times as long for a photograph.
    """
    import PIL.Image

    if frame.getcolors(256) is not None:
        return frame
    return frame.quantize(method=PIL.Image.Quantize.FASTOCTREE)
