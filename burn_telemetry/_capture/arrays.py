"""Tensors, arrays and nested lists as plain NumPy arrays of real numbers."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from burn_telemetry._capture.nesting import MAX_DEPTH
from burn_telemetry._capture.numbers import as_number, is_instance, is_torch_tensor, local_tensor

MAX_ELEMENTS = 1_000_000_000
#: Lists are read one item at a time, so far fewer fit in the time a call may take.
MAX_LIST_ITEMS = 10_000_000


def is_list(value: object) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str | bytes | bytearray)


def is_array(value: object) -> bool:
    return hasattr(value, "__array__") or hasattr(value, "toarray")


def check_size(count: int, most: int, what: str) -> None:
    if count > most:
        raise ValueError(f"it has {count:,} {what}; the limit is {most:,}")


def as_array(value: Any, most: int = MAX_ELEMENTS) -> Any:
    """An array of bools, integers or floats, which may share memory with `value`.

    Its size is checked before anything is copied.
    """
    if is_list(value):
        return _from_list(value, most)
    if is_torch_tensor(value):
        return _from_torch(value, most)
    if isinstance(value, Iterator):  # such as `model.parameters()`
        raise TypeError("an iterator would be used up: pass list(...) of it")
    if not is_array(value):
        number = as_number(value)
        if number is None:
            raise TypeError(f"numbers are needed, not {type(value).__name__}")
        return np.asarray(number)
    check_size(math.prod(getattr(value, "shape", ())), most, "elements")
    if hasattr(value, "toarray"):  # SciPy's sparse arrays
        value = value.toarray()
    array = _real(np.asarray(value), most)
    if is_instance(value, "numpy.ma", "MaskedArray") and value.mask.any():
        return np.where(value.mask, np.nan, array)
    return array


def _from_torch(tensor: Any, most: int) -> Any:
    torch = sys.modules["torch"]
    if tensor.is_nested:
        raise ValueError("a nested tensor has no single shape: pad it, or log its parts")
    if tensor.is_complex():
        raise _complex()
    check_size(tensor.numel(), most, "elements")
    tensor = local_tensor(tensor).detach()
    if tensor.layout is not torch.strided:
        tensor = tensor.to_dense()
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    if tensor.is_floating_point() and tensor.dtype not in (torch.half, torch.float, torch.double):
        tensor = tensor.float()  # bfloat16 and float8, all of whose values float32 holds exactly
    return tensor.numpy(force=True)


def _from_list(items: Any, most: int) -> Any:
    # Measured along the first items, since NumPy would walk all of a list that contains itself.
    first, count, depth = items, 1, 0
    while is_list(first) and len(first):
        count, first, depth = count * len(first), first[0], depth + 1
        if depth > MAX_DEPTH:
            raise ValueError(f"it contains itself or is nested deeper than {MAX_DEPTH} levels")
    check_size(count, MAX_LIST_ITEMS, "items in lists")
    check_size(count * math.prod(getattr(first, "shape", ())), most, "elements")
    leaves = _leaves(items, depth or 1, most)
    try:
        return _real(np.array(leaves), most)
    except ValueError:
        raise _ragged() from None


def _leaves(items: Any, depth: int, most: int) -> list[Any]:
    if depth > 1:
        if not all(is_list(item) and len(item) == len(items[0]) for item in items):
            raise _ragged()
        return [_leaves(item, depth - 1, most) for item in items]
    if {float, int, bool}.issuperset(map(type, items)):
        return list(items)
    if any(is_list(item) and len(item) for item in items):
        raise _ragged()
    return [as_array(item, most) for item in items]


def _real(array: Any, most: int) -> Any:
    dtype = array.dtype
    if dtype.kind == "c":
        raise _complex()
    if dtype.kind == "O":
        check_size(array.size, min(most, MAX_LIST_ITEMS), "Python objects")
        numbers = [as_number(item) for item in array.flat]
        if None in numbers:
            found = array.flat[numbers.index(None)]
            raise TypeError(f"numbers are needed, not {type(found).__name__}")
        return np.array(numbers).reshape(array.shape)
    if dtype.type.__module__.startswith("ml_dtypes"):  # JAX's bfloat16 and float8
        return array.astype(np.float32)
    if dtype.kind not in "biuf":
        raise TypeError(f"numbers are needed, not an array of {dtype}")
    if dtype.itemsize > 8:
        return array.astype(np.float64)
    return array if dtype.isnative else array.astype(dtype.newbyteorder("="))


def _complex() -> TypeError:
    return TypeError("its numbers are complex: log abs(x), or x.real and x.imag")


def _ragged() -> ValueError:
    return ValueError("its items differ in shape: log them under separate names")
