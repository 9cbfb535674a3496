"""Small image, video and audio files, made by the libraries that people make them with."""

import av
import numpy as np
import PIL.Image

PIXELS = np.stack([np.full((16, 32, 3), shade, np.uint8) for shade in (0, 60, 120, 180, 240)])
TONE = (0.5 * np.sin(np.arange(8000) / 10)).astype(np.float32)
_CODECS = {
    "mp4": "libx264",
    "mov": "libx264",
    "mkv": "libx264",
    "webm": "libvpx",
    "avi": "mpeg4",
    "wav": "pcm_s16le",
    "flac": "flac",
    "mp3": "libmp3lame",
    "m4a": "aac",
    "ogg": "libopus",
}


def image(path):
    PIL.Image.fromarray(PIXELS[2]).save(path)
    return path


def video(path):
    """`PIXELS` at 10 frames a second."""
    if path.endswith(".gif"):
        first, *rest = map(PIL.Image.fromarray, PIXELS)
        first.save(path, save_all=True, append_images=rest, duration=100)
        return path
    with av.open(path, "w") as container:
        stream = container.add_stream(_CODECS[path.rpartition(".")[2]], 10, height=16, width=32)
        for pixels in PIXELS:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())
    return path


def audio(path):
    """`TONE` at 48,000 samples a second."""
    with av.open(path, "w") as container:
        stream = container.add_stream(_CODECS[path.rpartition(".")[2]], 48_000, layout="mono")
        frame = av.AudioFrame.from_ndarray(TONE[None], "flt", "mono")
        frame.sample_rate = 48_000
        container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path
