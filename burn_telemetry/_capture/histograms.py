"""Histograms: raw values to be binned later, or bins that the user made."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from burn_telemetry._capture.arrays import MAX_ELEMENTS, as_array, check_size, is_array, is_list
from burn_telemetry._capture.numbers import whole_number
from burn_telemetry._model.values import Histogram

MAX_BINS = 10_000


def capture_histogram(given: Histogram) -> Histogram:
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
