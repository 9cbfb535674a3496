"""Audio, as samples or as a file."""

from __future__ import annotations

from typing import Any

import numpy as np

from burn_telemetry._capture.arrays import as_array
from burn_telemetry._capture.kinds.kind import (
    Arrays,
    Capturing,
    Description,
    Kind,
    Preview,
    data_url,
    file_of,
    get_file,
    put_file,
)
from burn_telemetry._capture.numbers import whole_number
from burn_telemetry._model.media_formats import MediaFile, read_audio, wav
from burn_telemetry._model.values import Audio, from_file

MAX_CHANNELS = 64
MAX_SAMPLE_RATE = 1_000_000
_PREVIEW_SAMPLES = 160_000
#: A file goes into the page as it is, up to the size of that many samples as a WAV.
_LARGEST_IN_A_PAGE = 2 * _PREVIEW_SAMPLES


class AudioKind(Kind[Audio]):
    wrapper = Audio

    def capture(self, given: Audio, call: Capturing) -> Audio:
        file = file_of(given, "audio")
        return from_file(Audio, file) if file else _from_samples(given)

    def put(self, value: Audio, arrays: Arrays) -> Description:
        if value.file:
            return put_file(value.file, arrays)
        return {"sample_rate": value.sample_rate, **arrays.put(value.data)}

    def get(self, described: Description, arrays: Arrays) -> Audio:
        file = get_file(described, arrays)
        return (
            from_file(Audio, file)
            if file
            else Audio(arrays.get(described), described["sample_rate"])
        )

    def files(self, value: Audio, stem: str) -> dict[str, bytes]:
        suffix, content = value.encoded()
        return {stem + suffix: content}

    def preview(self, value: Audio) -> Preview:
        file = value.file
        if file and len(file.content) <= _LARGEST_IN_A_PAGE:
            return {"audio": data_url("audio", file), "caption": ""}
        given, rate = (
            read_audio(file, _PREVIEW_SAMPLES + 1) if file else (value.data, value.sample_rate)
        )
        samples = given[: _PREVIEW_SAMPLES // given.shape[1]]
        whole = "" if file else f" of {len(given) / rate:.3g}"
        cut = f"the first {len(samples) / rate:.3g}{whole} seconds" * (len(samples) < len(given))
        return {"audio": data_url("audio", MediaFile(".wav", wav(samples, rate))), "caption": cut}


def _from_samples(audio: Audio) -> Audio:
    rate = whole_number("sample_rate", audio.sample_rate)
    if not 0 < rate <= MAX_SAMPLE_RATE:
        raise ValueError(f"sample_rate must be from 1 to {MAX_SAMPLE_RATE:,}, not {rate}")
    given = as_array(audio.data)
    if not given.size:
        raise ValueError("it has no samples")
    samples = given.squeeze()
    if samples.ndim > 2 or (samples.ndim == 2 and min(samples.shape) > MAX_CHANNELS):
        raise ValueError(
            f"audio is samples in up to {MAX_CHANNELS} channels, not of shape {given.shape}"
        )
    if samples.ndim < 2:
        samples = samples.reshape(-1, 1)
    elif samples.shape[0] < samples.shape[1]:
        samples = samples.T
    floats = samples.astype(np.float32, order="C")
    if samples.dtype.kind in "iu":
        bits = 8 * samples.itemsize
        if bits == 64:  # Python's integers, which do not say how wide the samples were
            bits = 16 if np.abs(floats).max() <= 1 << 15 else 32
        floats /= 1 << (bits - 1)
        floats -= samples.dtype.kind == "u"
    else:
        floats /= _full_scale(floats)
    return Audio(np.clip(np.nan_to_num(floats, copy=False), -1, 1, out=floats), rate)


def _full_scale(floats: Any) -> float:
    """Floats beyond -1..1 are scaled to fit, since clipping would distort them."""
    finite = floats[np.isfinite(floats)]
    peak = float(np.abs(finite).max(initial=1.0))
    is_16_bit_pcm = 1 << 8 <= peak <= 1 << 15 and (finite == finite.round()).all()
    return 1 << 15 if is_16_bit_pcm else peak
