"""Where a URL may stand in place of a folder. Nothing here costs a local path anything."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from burn_telemetry._journal import fetched
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._model.progress import showing
from burn_telemetry._model.requirements import require_modules
from burn_telemetry._remote.fetch.address import Address, address_of

if TYPE_CHECKING:
    from burn_telemetry._model.settings import Telemetry
    from burn_telemetry._read.history import History
    from burn_telemetry._remote.fetch.view import View
    from burn_telemetry._remote.fetch.workplace import Workplace

#: As `heads.HEADS`, whose module every training process would otherwise import.
_HEADS = "mirror/heads"


class Folder:
    """A folder that a user has named, by its path or by a URL.

    `path` is where readers find it. For a URL, it is as of the last `refresh`.
    """

    def __init__(self, given: str | os.PathLike[str]) -> None:
        address, path = address_of(given), Path(os.path.expanduser(given))
        if address is None and os.path.isdir(path / _HEADS):  # one run of a mounted bucket
            address = Address("file", "", os.path.abspath(path))
        self._view = view_of(address) if address else None
        self.path = self._view.folder if self._view else path

    @property
    def is_remote(self) -> bool:
        return self._view is not None

    def refresh(self, *, quiet: bool = False, anew: bool = False) -> Path:
        """Returns `path`, or raises `TelemetryError` if there is no such folder.

        With `anew`, nothing that was fetched before is believed.
        """
        if self._view:
            self._view.refresh(quiet=quiet, anew=anew)
        if not self.path.is_dir():
            name = fetched.shown(self.path)
            raise TelemetryError(
                f"{name} is not a folder" if self.path.exists() else f"there is no folder {name}"
            )
        return self.path


def view_of(address: Address) -> View:
    require_modules("Reading a URL", {"filelock": "burn-telemetry[remote]"})
    from burn_telemetry._remote.fetch.view import View

    return View(address)


def load(run_dir: str | os.PathLike[str], *, rank: int | None = None) -> History:
    """Everything that the run in `run_dir` has logged. The run may still be going.

    Args:
        run_dir: The run's folder, or its URL, such as "s3://bucket/runs/ID" or
            "sftp://cluster/home/me/outputs/0". Media and artifacts are fetched when they are used.
        rank: Read only this rank. By default, each name comes from the lowest rank that logged it.

    Example:
        >>> history = bt.load("runs/a")
        >>> history.status, history.last["loss"]
        ('finished', 0.25)
    """
    from burn_telemetry._read.load import load as load_folder

    folder = Folder(run_dir)
    if not folder.is_remote:
        return load_folder(run_dir, rank=rank)
    folder.refresh()
    with showing(lambda: f"reading {fetched.shown(folder.path)}"):
        try:
            return load_folder(folder.path, rank=rank)
        except TelemetryError as error:
            raise type(error)(fetched.shown(str(error))) from None


def located(address: Address) -> Path:
    """The stand-in for a file or folder, within the view of its run if it is a run's."""
    parts = address.path.split("/")
    # Lightning saves in `checkpoints/` in the run's folder.
    for depth in [n for n, part in enumerate(parts) if part in ("artifacts", "checkpoints")]:
        view = view_of(address._replace(path="/".join(parts[:depth]) or "/"))
        if view.site.has_run(view.address.path):
            return view.refresh().joinpath(*parts[depth:])
    return view_of(address).refresh()


def workplace_for(settings: Telemetry) -> Workplace | None:
    """None unless `settings.attach` is a URL."""
    address = address_of(settings.attach or "")
    if address is None:
        return None
    view = view_of(address)
    from burn_telemetry._remote.fetch.workplace import Workplace

    return Workplace(view, settings)


def require_real_folder(given: str | os.PathLike[str], command: str) -> None:
    """For a command that changes or uploads a run's files, which stand-ins must not pass for."""
    from burn_telemetry._read.cache import cache_file

    example, path = cache_file("fetched", "/"), Path(os.path.expanduser(given)).resolve()
    is_fetched = example and path.is_relative_to((example.parent / "remote").resolve())
    if is_fetched or address_of(given):
        raise TelemetryError(f"{command} takes a run's own folder, not a URL or its cached copy")
