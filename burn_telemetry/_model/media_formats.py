"""The file formats of images, video and audio: recognising, reading and writing them.

Pillow and PyAV are imported only to turn a file into pixels or samples, or back.
"""

from __future__ import annotations

import contextlib
import io
import math
import re
import wave
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from burn_telemetry._model.requirements import require_modules

if TYPE_CHECKING:
    import PIL.Image

MAX_PIXELS = 100_000_000
MAX_VIDEO_PIXELS = 1_000_000_000
# In hundredths of a second. Browsers play anything shorter than 2 at 10 frames a second.
_SHORTEST_FRAME, _LONGEST_FRAME = 2, 65535


class MediaFile(NamedTuple):
    """The bytes of an image, video or audio file. `suffix`, such as ".mp4", names its format."""

    suffix: str
    content: bytes

    def __repr__(self) -> str:
        return f"<{self.suffix} file of {len(self.content):,} bytes>"


class _Format(NamedTuple):
    #: What the first bytes of such a file match.
    start: bytes
    media_type: str
    #: FFmpeg's name for the container, so that it never guesses another. None if Pillow reads it.
    container: str | None = None


_MP4 = rb".{4}(ftyp|moov|mdat|wide)"
#: By kind of value and suffix. Of the formats that match a file, the first is its own.
FORMATS = {
    "image": {
        ".png": _Format(rb"\x89PNG\r\n", "image/png"),
        ".jpg": _Format(rb"\xff\xd8\xff", "image/jpeg"),
        ".gif": _Format(rb"GIF8[79]a", "image/gif"),
        ".webp": _Format(rb"RIFF.{4}WEBP", "image/webp"),
        ".bmp": _Format(rb"BM.{4}\0{4}", "image/bmp"),
        ".tiff": _Format(rb"II\*\0|MM\0\*", "image/tiff"),
    },
    "video": {
        ".mov": _Format(rb".{4}ftypqt", "video/quicktime", "mp4"),
        ".mp4": _Format(_MP4, "video/mp4", "mp4"),
        ".webm": _Format(rb"\x1aE\xdf\xa3.{,64}webm.*V_(VP|AV1)", "video/webm", "matroska"),
        ".mkv": _Format(rb"\x1aE\xdf\xa3.*V_[A-Z]{2}", "video/x-matroska", "matroska"),
        ".gif": _Format(rb"GIF8[79]a", "image/gif"),
        ".ogg": _Format(rb"OggS.*(\x80theora|OVP80)", "video/ogg", "ogg"),
        ".avi": _Format(rb"RIFF.{4}AVI ", "video/x-msvideo", "avi"),
    },
    "audio": {
        ".wav": _Format(rb"RIFF.{4}WAVE", "audio/wav", "wav"),
        ".flac": _Format(rb"fLaC", "audio/flac", "flac"),
        ".mp3": _Format(rb"ID3[\x02-\x04]|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]", "audio/mpeg", "mp3"),
        ".ogg": _Format(rb"OggS.*(\x01vorbis|OpusHead|\x7fFLAC)", "audio/ogg", "ogg"),
        ".m4a": _Format(_MP4, "audio/mp4", "mp4"),
    },
}
_HEADER = 1 << 16


def recognise(kind: str, content: bytes) -> MediaFile:
    """Goes by the content, whatever the file was called. Raises `ValueError` with the cause."""
    if not content:
        raise ValueError("is empty")
    for suffix, known in FORMATS[kind].items():
        if re.match(known.start, content[:_HEADER], re.DOTALL):
            if known.container == "mp4":
                _check_tracks(content, kind)
            elif suffix == ".png" and content.rfind(b"IEND") < 0:
                raise ValueError("is cut short: log it once its writer is closed")
            return MediaFile(suffix, content)
    formats = ", ".join(suffix[1:] for suffix in FORMATS[kind])
    raise ValueError(f"is no {kind} in any of the formats {formats}")


def _check_tracks(content: bytes, kind: str) -> None:
    """An MP4 file is a series of boxes. Its writer adds `moov`, the list of tracks, on closing."""
    at = 0
    while at + 8 <= len(content):
        size = int.from_bytes(content[at : at + 4], "big")
        if size == 1:  # the size has 64 bits, and follows the name
            size = int.from_bytes(content[at + 8 : at + 16], "big")
        if content[at + 4 : at + 8] == b"moov" and at + size <= len(content):
            track = b"vide" if kind == "video" else b"soun"
            if not re.search(b"hdlr.{8}" + track, content[at : at + size], re.DOTALL):
                raise ValueError(f"has no {kind} track")
            return
        if size < 8:
            break
        at += size
    raise ValueError("is cut short: log it once its writer is closed")


def read_image(file: MediaFile) -> Any:
    """uint8 HWC, turned upright as a browser shows it."""
    import numpy as np

    with _opened_picture(file) as picture:
        from PIL import ImageOps

        if picture.mode.startswith("I;16"):
            return np.atleast_3d(np.asarray(ImageOps.exif_transpose(picture)) >> 8).astype(np.uint8)
        grey = picture.mode in ("1", "L", "I", "F")
        mode = "RGBA" if picture.has_transparency_data else "L" if grey else "RGB"
        return np.atleast_3d(np.array(ImageOps.exif_transpose(picture).convert(mode)))


def image_size(file: MediaFile) -> tuple[int, int]:
    """The height and width of an image or a GIF, from its header."""
    with _opened_picture(file) as picture:
        return picture.height, picture.width


def video_facts(file: MediaFile) -> tuple[int, float]:
    """The number of frames, and how many there are in a second."""
    if file.suffix == ".gif":
        with _opened_picture(file) as picture:
            return getattr(picture, "n_frames", 1), 1000 / (picture.info.get("duration") or 100)
    with _opened_stream("video", file) as stream:
        count = stream.frames or sum(packet.size > 0 for packet in stream.container.demux(stream))
        return count, float(stream.average_rate or stream.guessed_rate or 25)


def read_video(file: MediaFile, stride: int = 1, longest_side: int | None = None) -> Any:
    """uint8 THWC, of each `stride`-th frame. Only those frames are ever held in memory."""
    import numpy as np

    frames: list[Any] = []
    for index, frame in enumerate(_frames(file)):
        if index % stride == 0:
            picture = frame.convert("RGB") if file.suffix == ".gif" else frame.to_image()
            if longest_side is not None:
                picture.thumbnail((longest_side, longest_side))
            if (len(frames) + 1) * picture.width * picture.height > MAX_VIDEO_PIXELS:
                raise ValueError(f"its frames have more than {MAX_VIDEO_PIXELS:,} pixels")
            frames.append(np.asarray(picture))
    if not frames:
        raise ValueError(f"the {file.suffix} file has no frame that can be read")
    return np.stack(frames)


def thinned_video(file: MediaFile, most_frames: int, longest_side: int) -> tuple[Any, float]:
    """The frames and their rate, for a smaller video that lasts as long."""
    count, fps = video_facts(file)
    stride = max(1, math.ceil(count / most_frames))
    return read_video(file, stride, longest_side), fps / stride


def _frames(file: MediaFile) -> Iterator[Any]:
    if file.suffix == ".gif":
        with _opened_picture(file) as picture:
            from PIL import ImageSequence

            yield from ImageSequence.Iterator(picture)
    else:
        with _opened_stream("video", file) as stream:
            require_modules("reading a video file", {"PIL": "pillow"})
            yield from stream.container.decode(stream)


def read_audio(file: MediaFile, most_samples: int | None = None) -> tuple[Any, int]:
    """Floats shaped (samples, channels), and their rate. `most_samples` is for each channel."""
    import numpy as np

    if file.suffix == ".wav":
        # The usual form needs no PyAV.
        with contextlib.suppress(wave.Error, EOFError), wave.open(io.BytesIO(file.content)) as pcm:
            if pcm.getsampwidth() == 2:
                data = pcm.readframes(most_samples or pcm.getnframes())
                samples = np.frombuffer(data, "<i2").reshape(-1, pcm.getnchannels())
                return samples / np.float32(1 << 15), pcm.getframerate()
    with _opened_stream("audio", file) as stream:
        import av

        as_floats, count = av.AudioResampler("flt"), 0
        parts = [np.empty((0, stream.channels), np.float32)]
        for frame in stream.container.decode(stream):
            parts += [f.to_ndarray().reshape(f.samples, -1) for f in as_floats.resample(frame)]
            count += frame.samples
            if most_samples is not None and count >= most_samples:
                break
        return np.concatenate(parts)[:most_samples].clip(-1, 1), stream.rate


@contextlib.contextmanager
def _opened_picture(file: MediaFile) -> Iterator[PIL.Image.Image]:
    require_modules("reading an image file", {"PIL": "pillow"})
    import PIL.Image

    # The run may be someone else's, so Pillow gets to try only these readers.
    readers = ("PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF")
    try:
        with PIL.Image.open(io.BytesIO(file.content), formats=readers) as picture:
            if picture.width * picture.height > MAX_PIXELS:
                raise ValueError(f"it has more than {MAX_PIXELS:,} pixels")
            yield picture
    except (OSError, SyntaxError, PIL.Image.DecompressionBombError) as error:
        raise ValueError(f"the {file.suffix} file cannot be read: {error}") from None


@contextlib.contextmanager
def _opened_stream(kind: str, file: MediaFile) -> Iterator[Any]:
    require_modules(f"reading a {file.suffix} file", {"av": "burn-telemetry[video]"})
    import av

    name = FORMATS[kind][file.suffix].container
    try:
        with av.open(io.BytesIO(file.content), "r", format=name) as container:
            streams = getattr(container.streams, kind)
            if not streams:
                raise ValueError(f"the {file.suffix} file has no {kind} track")
            yield streams[0]
    except av.FFmpegError as error:
        raise ValueError(f"the {file.suffix} file cannot be read: {error}") from None


def png(array: Any) -> bytes:
    """A uint8 HWC image with 1, 3 or 4 channels."""
    buffer = io.BytesIO()
    as_picture(array).save(buffer, "PNG", compress_level=3)
    return buffer.getvalue()


def gif(frames: Any, fps: float) -> bytes:
    """A uint8 THWC video, looping. GIF has no partial transparency, so alpha is dropped."""
    first, *rest = (_with_palette(as_picture(frame[..., :3])) for frame in frames)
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


def as_picture(array: Any) -> PIL.Image.Image:
    require_modules("writing images", {"PIL": "pillow"})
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
