"""Arrays of any shape."""

from __future__ import annotations

import numpy as np

from burn_telemetry._capture.arrays import as_array
from burn_telemetry._capture.kinds.kind import (
    Arrays,
    Capturing,
    Description,
    Kind,
    Preview,
    clipped,
    npy,
)
from burn_telemetry._capture.kinds.text import LONGEST_PREVIEW
from burn_telemetry._model.values import Tensor


class TensorKind(Kind[Tensor]):
    wrapper = Tensor

    def capture(self, given: Tensor, call: Capturing) -> Tensor:
        return Tensor(as_array(given.data))

    def put(self, value: Tensor, arrays: Arrays) -> Description:
        return arrays.put(value.data)

    def get(self, described: Description, arrays: Arrays) -> Tensor:
        return Tensor(arrays.get(described))

    def files(self, value: Tensor, stem: str) -> dict[str, bytes]:
        return {f"{stem}.npy": npy(value.data)}

    def preview(self, value: Tensor) -> Preview:
        text = clipped(np.array2string(value.data, threshold=100, edgeitems=2), LONGEST_PREVIEW)
        return {"text": text, "caption": f"{value.data.dtype} of shape {value.data.shape}"}
