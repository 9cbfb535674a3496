"""The little of protobuf's wire format that joining serialised messages takes."""

from __future__ import annotations

import functools


@functools.lru_cache(4096)
def head(field: int, size: int) -> bytes:
    """What comes before a nested message of `size` bytes, in a `field` numbered below 16."""
    encoded = bytearray([field << 3 | 2])
    while size > 0x7F:
        encoded.append(size & 0x7F | 0x80)
        size >>= 7
    encoded.append(size)
    return bytes(encoded)


def nested(field: int, message: bytes) -> bytes:
    return head(field, len(message)) + message


def item(message: bytes) -> bytes:
    """A metric, log record or span as one of the `items` of a request."""
    return nested(2, message)


def request(resource: bytes, scope: bytes, items: bytes) -> bytes:
    """An export request, for any signal. `items` are the scope's repeated fields."""
    scope = nested(1, scope)
    resource = nested(1, resource) + head(2, len(scope) + len(items)) + scope
    return b"".join((head(1, len(resource) + len(items)), resource, items))
