"""Objects below a URL, through fsspec. Every call has a deadline, and an error is never absence.

Only fsspec's calls for one file are used, as the others take a path for a glob. A training's
process makes no `Store`: its `Helper` does.
"""

from __future__ import annotations

import contextlib
import json
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, NamedTuple

from burn_telemetry._journal.files import json_object
from burn_telemetry._remote.urls import Refused, Unreachable, clean_url

#: A call may take this many seconds, and one more for each `_SLOWEST` bytes.
DEADLINE = 20.0
_SLOWEST = 200_000
_DRAFT = ".draft-"
_OPTIONS: dict[str, dict[str, Any]] = {
    # With more than one stream, s3fs asks for an object's size before each read.
    "s3": {"max_concurrency": 1, "config_kwargs": {"retries": {"total_max_attempts": 1}}},
}
_LOGIN_ERRORS = ("Credential", "ProfileNotFound", "Token", "Authentication", "HostKey")


class Listed(NamedTuple):
    size: int
    #: Differs once the object has been written again.
    mark: str


class Store:
    """Keys are relative to `url`. Calls raise `Unreachable` or `Refused`, from any thread.

    `options` are for fsspec's file system.
    """

    def __init__(self, url: str, **options: Any) -> None:
        self.url = clean_url(url)
        import fsspec

        scheme = self.url.partition("://")[0]
        options = {"skip_instance_cache": True, **_OPTIONS.get(scheme, {}), **options}
        if scheme in ("sftp", "ssh"):
            # fsspec's own client accepts any host key, and cannot create a file exclusively.
            raise Refused(f"{self.url} can only be read from: mirror to a bucket, or to file://")
        try:
            self._fs, root = fsspec.url_to_fs(self.url, use_listings_cache=False, **options)
        except (ImportError, ValueError) as error:
            raise Refused(f"{self.url} cannot be used: {error}") from error
        except Exception as error:
            raise self._failure(error) from error
        self._root = root.rstrip("/")
        #: A bucket has no folders, and shows an object only once it is whole.
        self._is_bucket = bool(self._fs.async_impl)

    def read(self, key: str, at: int = 0, size: int | None = None) -> bytes | None:
        """The object, or `size` bytes of it. None only if the store says that it is not there."""
        if size == 0:
            return b""
        part = {} if size is None else {"start": at, "end": at + size}
        try:
            return bytes(self._call("cat_file", self._path(key), moving=size or 0, **part))
        except (FileNotFoundError, NotADirectoryError):
            return None

    def read_json(self, key: str) -> dict[str, Any] | None:
        data = self.read(key)
        return None if data is None else json_object(data) or {}

    def write(self, key: str, data: bytes) -> None:
        """Readers see the old object or the new one, never a part."""
        path = self._path(key)
        try:
            if self._is_bucket:
                self._call("pipe_file", path, data, moving=len(data))
                return
            folder = path.rpartition("/")[0]
            draft = f"{folder}/{_DRAFT}{os.urandom(8).hex()}"
            self._call("makedirs", folder, exist_ok=True)
            self._call("pipe_file", draft, data, moving=len(data))
            self._call("mv", draft, path)
        except (FileNotFoundError, NotADirectoryError, FileExistsError) as error:
            raise Refused(f"{self.url} cannot be written to: {error}. Check the URL.") from error

    def write_json(self, key: str, data: Any) -> None:
        self.write(key, json.dumps(data).encode())

    def create(self, key: str, data: dict[str, Any]) -> bool:
        """Whether the key is now ours. `data` must hold something that no other caller's has.

        What the store has afterwards decides, as an answer can be lost, and a loser's error
        differs from store to store. So the call can be repeated after `Unreachable`.
        """
        path, content = self._path(key), json.dumps(data).encode()
        failure = None
        try:
            if self._is_bucket:
                self._call("pipe_file", path, content, mode="create")
            else:
                self._call("makedirs", path.rpartition("/")[0], exist_ok=True)
                self._within(DEADLINE, lambda: self._create_file(path, content))
        except (OSError, Unreachable, Refused) as error:
            failure = error
        found = self.read(key)
        if found is None:
            if isinstance(failure, Unreachable | Refused):
                raise failure
            raise Refused(f"{self.url} cannot be written to: {failure}. Check the URL.")
        return found == content

    def remove(self, key: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._call("rm_file", self._path(key))

    def list(self, folder: str = "") -> dict[str, Listed]:
        """Every object at or below `folder`, by its key. The keys are someone else's text."""
        path = self._path(folder)
        try:
            if self._is_bucket:
                found = list(self._call("find", path, detail=True, moving=20 << 20).values())
            else:
                found = self._walk(path)
        except FileNotFoundError as error:  # an empty prefix gives an empty list
            raise Refused(f"{self.url} cannot be read: {error}. Check the URL.") from error
        listed = {}
        for info in found:
            name = str(info["name"])
            is_object = info["type"] == "file" and f"/{_DRAFT}" not in name and name[-1] != "/"
            if is_object and f"{name}/".startswith(f"{path}/"):
                marks = ("ETag", "etag", "generation", "mtime", "ino", "size", "created")
                mark = " ".join(str(info[each]) for each in marks if each in info)
                listed[name[len(self._root) + 1 :]] = Listed(int(info["size"]), mark)
        return listed

    def _walk(self, path: str) -> Any:
        """Not fsspec's `walk`, which takes a folder that it cannot list for an empty one."""
        try:
            entries = self._call("ls", path, detail=True)
        except (FileNotFoundError, NotADirectoryError):
            return []
        found = [info for info in entries if info["type"] == "file"]
        for info in entries:
            if info["type"] == "directory" and not info.get("islink"):
                found += self._walk(info["name"].rstrip("/"))
        return found

    def _create_file(self, path: str, content: bytes) -> None:
        with self._fs.open(path, "xb") as file:  # `mode="create"` looks first, and then writes
            file.write(content)

    def _path(self, key: str) -> str:
        return f"{self._root}/{key}" if key else self._root

    def _call(self, method: str, *args: Any, moving: int = 0, **options: Any) -> Any:
        seconds = DEADLINE + moving / _SLOWEST
        if self._is_bucket:
            options["timeout"] = seconds  # which also cancels the request
        return self._within(seconds + 1, lambda: getattr(self._fs, method)(*args, **options))

    def _within(self, seconds: float, call: Callable[[], Any]) -> Any:
        """On a thread of its own, as a mounted folder can hang too."""
        result: Future[Any] = Future()

        def work() -> None:
            try:
                result.set_result(call())
            except Exception as error:
                result.set_exception(error)

        threading.Thread(target=work, name="bt-store", daemon=True).start()
        if not wait([result], seconds).done:
            raise Unreachable(f"{self.url} did not answer within {seconds:.0f} s")
        try:
            return result.result()
        except (FileNotFoundError, NotADirectoryError, FileExistsError):
            raise
        except Exception as error:
            raise self._failure(error) from error

    def _failure(self, error: Exception) -> Exception:
        kind = type(error).__name__
        cause = str(error).rstrip(". ") or kind
        if isinstance(error, PermissionError) or any(word in kind for word in _LOGIN_ERRORS):
            return Refused(
                f"{self.url} refused access: {cause}. Check the login, and that it may list, read, "
                "write and delete there."
            )
        if kind == "ParamValidationError":
            return Refused(f"{self.url} is not a valid address: {cause.splitlines()[-1][:200]}")
        return Unreachable(f"{self.url} cannot be reached: {cause}")
