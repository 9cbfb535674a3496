"""Histograms: raw values that are binned later, or bins that the user made."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from burn_telemetry._capture.arrays import MAX_ELEMENTS, as_array, check_size, is_array, is_list
from burn_telemetry._capture.kinds.kind import (
    INLINE,
    Arrays,
    Capturing,
    Description,
    Kind,
    Preview,
    joined,
)
from burn_telemetry._capture.numbers import whole_number
from burn_telemetry._model.values import Histogram

MAX_BINS = 10_000
_MOST_BARS = 256
_BINNED = ("counts", "edges", "sum", "sum_squares", "non_finite")
# A large model's weights are binned a piece at a time, so that their float64 copy stays small.
_PIECE = 1 << 18


class HistogramKind(Kind[Histogram]):
    wrapper = Histogram

    def capture(self, given: Histogram, call: Capturing) -> Histogram:
        """It keeps its raw `values`, so that the training's thread need not bin them."""
        return _captured(given)

    def put(self, value: Histogram, arrays: Arrays) -> Description:
        values, bins = value.values, value.bins
        if values is None:
            return {"bins": bins, **binned_fields(value)}
        if values.nbytes <= INLINE:
            return {"bins": bins, **arrays.put(values)}
        raw = arrays.put_raw(values, partial(_binned_json, bins))
        return {"bins": bins, **(raw or binned_fields(bin_values(values, bins)))}

    def get(self, described: Description, arrays: Arrays) -> Histogram:
        bins, binned = described["bins"], described
        if "slot" in described:
            from_raw = partial(_binned_json, bins)
            binned = json.loads(arrays.get_shrunk(described, from_raw, bytes))
        elif "counts" not in described:
            try:
                return bin_values(arrays.get(described), bins)
            except ValueError:
                if "file" not in described:
                    raise
                binned = json.loads(arrays.read(f"{described['file']}.json"))  # format 1
        fields = {name: binned[name] for name in _BINNED}
        fields.update(counts=tuple(binned["counts"]), edges=tuple(binned["edges"]))
        return Histogram(bins=bins, **fields)

    def files(self, value: Histogram, stem: str) -> dict[str, bytes]:
        return {f"{stem}.json": json.dumps(binned_fields(value)).encode()}

    def preview(self, value: Histogram) -> Preview:
        merged = max(1, math.ceil(len(value.counts) / _MOST_BARS))
        counts = [sum(value.counts[at : at + merged]) for at in range(0, len(value.counts), merged)]
        edges = [*value.edges[:-1:merged], *value.edges[-1:]]
        caption = joined(
            f"{sum(counts):,} values",
            f"{value.non_finite:,} more are not finite" if value.non_finite else "",
            f"{merged} bins to a bar" if merged > 1 else "",
        )
        drawable = {"counts": counts, "edges": np.nan_to_num(np.array(edges, float)).tolist()}
        return {"histogram": drawable, "caption": caption}


def bin_values(values: Any, bins: int = 64) -> Histogram:
    """The stored form of a histogram of a NumPy array. No numeric array makes it raise."""
    flat = np.asarray(values).ravel(order="K")

    def finite_pieces() -> Iterator[Any]:
        for start in range(0, flat.size, _PIECE):
            piece = flat[start : start + _PIECE].astype(np.float64)
            piece = piece[np.isfinite(piece)]
            if piece.size:
                yield piece

    with np.errstate(all="ignore"):
        low, high = math.inf, -math.inf
        for piece in finite_pieces():
            low, high = min(low, float(piece.min())), max(high, float(piece.max()))
        if low > high:
            return Histogram(bins=bins, non_finite=flat.size)
        # Mixing the ends cannot overflow, as `high - low` can; close ends give fewer bins.
        share = np.linspace(0.0, 1.0, bins + 1)
        edges = np.unique(np.clip(low * (1 - share) + high * share, low, high))
        if edges.size == 1:
            edges = np.array([low, high])
        counts, total, squares = np.zeros(edges.size - 1, np.int64), 0.0, 0.0
        for piece in finite_pieces():
            counts += np.histogram(piece, edges)[0]
            total += float(piece.sum())
            squares += float(np.square(piece).sum())
    return Histogram(
        bins=bins,
        counts=tuple(counts.tolist()),
        edges=tuple(edges.tolist()),
        sum=total,
        sum_squares=squares,
        non_finite=flat.size - int(counts.sum()),
    )


def binned_fields(histogram: Histogram) -> Description:
    return {name: getattr(histogram, name) for name in _BINNED}


def _binned_json(bins: int, values: Any) -> bytes:
    return json.dumps(binned_fields(bin_values(values, bins))).encode()


def _captured(given: Histogram) -> Histogram:
    values = given.values
    if values is None:
        return _ready_made(given, given.counts, given.edges)
    if len(given.counts) or len(given.edges):
        raise ValueError("give either values, or counts and edges")
    bins = whole_number("bins", given.bins)
    if not 1 <= bins <= MAX_BINS:
        raise ValueError(f"bins must be from 1 to {MAX_BINS:,}, not {bins}")
    if is_list(values) and len(values) and _is_block(values[0]) and all(map(_is_block, values)):
        if _is_counts_and_edges(values):
            return _ready_made(given, *values)
        # Such as all the parameters of a model, whose shapes differ.
        check_size(sum(math.prod(part.shape) for part in values), MAX_ELEMENTS, "elements")
        return Histogram(np.concatenate([as_array(part).ravel() for part in values]), bins)
    return Histogram(as_array(values).ravel(order="K"), bins)


def _is_block(value: Any) -> bool:
    return is_array(value) and hasattr(value, "shape")


def _is_counts_and_edges(values: Any) -> bool:
    """Whether this is what `numpy.histogram` or `torch.histogram` returned."""
    if not isinstance(values, tuple) or [len(part.shape) for part in values] != [1, 1]:
        return False
    counts, edges = values
    return len(edges) == len(counts) + 1 and bool((edges[1:] >= edges[:-1]).all())


def _ready_made(given: Histogram, counts: Any, edges: Any) -> Histogram:
    counts, edges = (as_array(part, MAX_BINS + 1).astype(np.float64) for part in (counts, edges))
    non_finite = max(0, whole_number("non_finite", given.non_finite))
    if not counts.size and not edges.size:
        return Histogram(non_finite=non_finite)
    if counts.ndim != 1 or edges.shape != (counts.size + 1,):
        raise ValueError(
            f"edges must be one longer than counts, but their shapes are {edges.shape} "
            f"and {counts.shape}"
        )
    if not (np.isfinite(edges).all() and (edges[1:] >= edges[:-1]).all()):
        raise ValueError("edges must be finite and in rising order")
    if not ((counts >= 0) & (counts <= 2**49) & (counts == counts.round())).all():
        raise ValueError("counts must be whole numbers, 0 or more")
    if not counts.any():
        return Histogram(non_finite=non_finite)
    total, squares = float(given.sum), float(given.sum_squares)
    if not total and not squares:
        middles, weights = (edges[:-1] / 2 + edges[1:] / 2)[counts > 0], counts[counts > 0]
        total, squares = float((weights * middles).sum()), float((weights * middles**2).sum())
    return Histogram(
        bins=counts.size,
        counts=tuple(counts.astype(np.int64).tolist()),
        edges=tuple(edges.tolist()),
        sum=total,
        sum_squares=squares,
        non_finite=non_finite,
    )
