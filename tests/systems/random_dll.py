"""Writes the `bcryptprimitives.dll` that Wine 8 lacks, to the path that is given.

Programs in Rust and Go, such as Rerun's SDK, Pydantic and W&B's service, take their random numbers
from its `ProcessPrng`. This one has no code: it forwards that name to Wine's `RtlGenRandom`.
"""

import struct
import sys
from pathlib import Path

PAGE = 0x1000


def exports():
    """The export directory, as it lies in the second page."""
    texts = [b"bcryptprimitives.dll\0", b"ProcessPrng\0", b"advapi32.SystemFunction036\0"]
    tables = PAGE + 40
    own_name, name, forward = (tables + 10 + sum(map(len, texts[:n])) for n in range(3))
    directory = struct.pack("<12x7I", own_name, 1, 1, 1, tables, tables + 4, tables + 8)
    return directory + struct.pack("<IIH", forward, name, 0) + b"".join(texts)


def headers(size):
    """Those of a 64-bit DLL with one section, which holds `size` bytes of exports."""
    dos = struct.pack("<2s58xI", b"MZ", 64)
    coff = struct.pack("<4sHH12xHH", b"PE", 0x8664, 1, 240, 0x2022)
    layout = struct.pack("<H22xQII", 0x20B, 0x180000000, PAGE, PAGE)
    loading = struct.pack("<H6xH6xII4xHH36xI", 6, 6, 2 * PAGE, PAGE, 3, 0x140, 16)
    directories = struct.pack("<II120x", PAGE, size)
    section = struct.pack("<8s4I12xI", b".edata", size, PAGE, PAGE, PAGE, 0x40000040)
    return dos + coff + layout + loading + directories + section


if __name__ == "__main__":
    data = exports()
    Path(sys.argv[1]).write_bytes(headers(len(data)).ljust(PAGE, b"\0") + data.ljust(PAGE, b"\0"))
