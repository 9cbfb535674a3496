"""Testing your own logging, and your own destinations. `Conformance` needs pytest."""

import sys
from typing import TYPE_CHECKING

from burn_telemetry.testing._capture import capture
from burn_telemetry.testing._readback import Readback

if TYPE_CHECKING:
    from burn_telemetry.testing._conformance import Conformance
else:

    def __getattr__(name: str) -> object:
        if name != "Conformance":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        if (module := f"{__name__}._conformance") not in sys.modules:
            import pytest

            pytest.register_assert_rewrite(module)
        from burn_telemetry.testing._conformance import Conformance

        return Conformance


def __dir__() -> list[str]:
    return __all__


__all__ = ["Conformance", "Readback", "capture"]
