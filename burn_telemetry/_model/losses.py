"""The one answer to whether a metric's name is that of a loss."""

from __future__ import annotations

import functools
import re

_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
# These overflow in healthy training under mixed precision, as in `loss_scale`.
_OVERFLOWING = {"grad", "grads", "gradient", "scale", "scaler", "scaling"}
# A record so far, such as `best_loss`, is infinite until the first evaluation.
_RECORDS = {"best", "min", "max"}


def words_of(name: str) -> set[str]:
    """In lower case: `train/KLLoss` has "train", "kl" and "loss"."""
    return {word.lower() for word in _WORDS.findall(name)}


@functools.lru_cache(4096)
def is_loss(name: str) -> bool:
    """Whether it names a value that is finite for as long as training is sound."""
    words = words_of(name)
    named = any(word.endswith(("loss", "losses")) for word in words)
    return named and not words & (_OVERFLOWING | _RECORDS)
