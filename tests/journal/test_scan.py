"""The scanner checks many frames at once, and must agree with checking them one by one."""

import random
from zlib import crc32

import pytest

from burn_telemetry._journal.frames import HEAD, INTACT, MAGIC, ROW, SMALLEST_FRAME, seal
from burn_telemetry._journal.scan import intact_frames

#: The size of the frames in each series, and their number.
JOURNALS = {
    "one long series": [(300, 1), (43, 3000), (60, 1)],
    "series of many lengths": [
        (43 + 8 * n, count) for n, count in enumerate([2, 264, 265, 1, 700])
    ],
    "frames larger than a piece": [(20_000, 3)],
    "the smallest frames": [(SMALLEST_FRAME, 40)],
    "two sizes in turns": [(43, 3), (51, 1)] * 40,
}


def one_by_one(data):
    found, at = [], 0
    while at + SMALLEST_FRAME <= len(data):
        magic, size, _ = HEAD.unpack_from(data, at)
        frame = data[at : at + size]
        if magic != MAGIC or not SMALLEST_FRAME <= size == len(frame) or crc32(frame) != INTACT:
            break
        found.append(frame)
        at += size
    return found


def at_once(data, *most):
    frames = intact_frames(data, *most)
    return frames.each() if frames else []


@pytest.mark.parametrize("series", JOURNALS.values(), ids=JOURNALS)
def test_it_stops_at_the_first_frame_that_is_damaged_or_cut_off(series):
    draw = random.Random(0)
    frames = [
        seal(HEAD.pack(MAGIC, size, ROW) + draw.randbytes(size - SMALLEST_FRAME))
        for size, count in series
        for _ in range(count)
    ]
    data = b"".join(frames)
    assert at_once(data) == frames
    for most in (1, 2, 3, 265, len(frames) - 1):
        assert at_once(data, most) == frames[:most]
    for at in (0, len(data) - 70, len(data) - 1, *draw.sample(range(len(data)), 40)):
        for broken in (data[:at], data[:at] + bytes([data[at] ^ 16]) + data[at + 1 :]):
            assert at_once(broken) == one_by_one(broken) != frames
