"""A folder on another machine, over SFTP. The login follows `~/.ssh`, as `ssh` does."""

from __future__ import annotations

import contextlib
import getpass
import json
import logging
import os
import posixpath
import shlex
import stat
import threading
import time
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import paramiko
from paramiko.hostkeys import HostKeyEntry, InvalidHostKey

from burn_telemetry._journal.fetched import FetchError
from burn_telemetry._remote.fetch.address import Address
from burn_telemetry._remote.fetch.places import AT_ONCE, Disk, Listed, draft_beside, listed_of

_Result = TypeVar("_Result")

#: A server that is silent for this many seconds counts as gone.
TIMEOUT = 30.0
_ONE_REQUEST = 32 << 10
_MOST_JUMPS = 5
_BROKEN = (paramiko.SSHException, OSError, EOFError)

# paramiko logs a traceback for each failure, which it then raises as well.
_LOG = logging.getLogger("burn_telemetry.ssh")
_LOG.addHandler(logging.NullHandler())
_LOG.propagate = False


class SftpDisk(Disk):
    """It has one connection, made on first use, with a session for each thread that is at work."""

    def __init__(self, address: Address) -> None:
        super().__init__(address.site)
        self._address = address
        self._lock = threading.Lock()
        self._turns = threading.Semaphore(AT_ONCE)
        self._client: paramiko.SSHClient | None = None
        #: The sessions that no thread is using, and how many the connection has in all.
        self._idle: list[paramiko.SFTPClient] = []
        self._sessions = 0
        self._is_at_limit = False
        self._failure: FetchError | None = None

    def names_in(self, folder: str) -> dict[str, Listed]:
        def work(sftp: paramiko.SFTPClient) -> dict[str, Listed]:
            found = {}
            for entry in sftp.listdir_attr(_on_server(folder)):
                name, mode = entry.filename, entry.st_mode or 0
                if stat.S_ISLNK(mode):
                    with contextlib.suppress(FileNotFoundError):  # a live run has just removed it
                        target = sftp.readlink(_on_server(posixpath.join(folder, name)))
                        found[name] = Listed(link=target or "")
                elif listed := listed_of(mode, entry.st_size or 0, entry.st_mtime or 0):
                    found[name] = listed
            return found

        return self._do(folder, work, passed=(PermissionError,))

    def file_at(self, path: str) -> Listed | None:
        try:
            facts = self._do(path, lambda sftp: sftp.stat(_on_server(path)))
        except FileNotFoundError:
            return None
        return listed_of(facts.st_mode or 0, facts.st_size or 0, facts.st_mtime or 0)

    def read(self, path: str, start: int = 0, end: int | None = None) -> bytes:
        def work(sftp: paramiko.SFTPClient) -> bytes:
            with sftp.open(_on_server(path), "rb") as file:
                if end is not None and end - start <= _ONE_REQUEST:
                    file.seek(start)
                    return file.read(end - start)
                # `readv` has many requests under way at once, but none may start beyond the end.
                whole = file.stat().st_size or 0
                size = min(whole, end or whole) - start
                return b"".join(file.readv([(start, size)])) if size > 0 else b""

        return self._do(path, work)

    def create(self, path: str, data: dict[str, Any]) -> bool:
        # The protocol's own rename refuses to replace a file, so the file appears whole or not.
        draft, content = draft_beside(path), json.dumps(data).encode()
        self.write(draft, 0, content)

        def work(sftp: paramiko.SFTPClient) -> bool:
            try:
                sftp.rename(_on_server(draft), _on_server(path))
            except OSError:
                # The answer does not say why. A rename whose answer was lost has also succeeded.
                with sftp.open(_on_server(path), "rb") as file:
                    return file.read(len(content) + 1) == content
            return True

        try:
            return self._do(path, work)
        finally:
            with contextlib.suppress(FetchError):  # readers pass over a draft that stays
                self.remove(draft)

    def write(self, path: str, offset: int, data: bytes) -> None:
        def work(sftp: paramiko.SFTPClient) -> None:
            if not offset:
                _make_folder(sftp, posixpath.dirname(path))
            with sftp.open(_on_server(path), "r+b" if offset else "wb") as file:
                file.set_pipelined()
                file.seek(offset)
                file.write(data)
            # A pipelined write does not report a full disk.
            if (sftp.stat(_on_server(path)).st_size or 0) < offset + len(data):
                raise OSError("the server did not store all of it")

        self._do(path, work)

    def link(self, path: str, target: str) -> None:
        def work(sftp: paramiko.SFTPClient) -> None:
            _make_folder(sftp, posixpath.dirname(path))
            sftp.symlink(target, _on_server(path))

        self._do(path, work)

    def rename(self, path: str, to: str) -> None:
        self._do(to, lambda sftp: sftp.posix_rename(_on_server(path), _on_server(to)))

    def remove(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._do(path, lambda sftp: sftp.remove(_on_server(path)))

    def _do(
        self,
        path: str,
        work: Callable[[paramiko.SFTPClient], _Result],
        passed: tuple[type[OSError], ...] = (),
    ) -> _Result:
        """A connection that has dropped, as when a laptop sleeps, is made again once."""
        with self._turns:
            try:
                return self._try(path, work, passed)
            except _Dropped:
                return self._try(path, work, passed)

    def _try(
        self,
        path: str,
        work: Callable[[paramiko.SFTPClient], _Result],
        passed: tuple[type[OSError], ...],
    ) -> _Result:
        client, sftp = self._connected(), None
        try:
            sftp = self._session(client)
            result = work(sftp)
        except (*_BROKEN, UnicodeError) as error:
            channel = sftp and sftp.get_channel()
            is_answer = isinstance(error, OSError) and not isinstance(error, TimeoutError)
            if not (sftp and channel and is_answer) or channel.closed:
                client.close()
                why = str(error) or "the server does not answer"
                raise _Dropped(f"cannot reach {self.site}{path}: {why}") from None
            self._idle.append(sftp)
            if isinstance(error, (FileNotFoundError, *passed)):
                raise
            raise FetchError(f"{self.site}{path}: {error}") from None
        except KeyboardInterrupt:  # an answer is still on its way, which the next request would get
            client.close()
            raise
        self._idle.append(sftp)
        return result

    def _connected(self) -> paramiko.SSHClient:
        known_failure = self._failure
        with self._lock:
            if self._failure and self._failure is not known_failure:
                raise FetchError(str(self._failure))  # another thread has just tried
            if not (self._client and _is_open(self._client)):
                self._idle, self._sessions, self._is_at_limit = [], 0, False
                try:
                    self._client = _connect(self._address.server, self._address.password)
                except FetchError as error:
                    self._failure = error
                    raise
                weakref.finalize(self, _close, self._client, os.getpid())
            return self._client

    def _session(self, client: paramiko.SSHClient) -> paramiko.SFTPClient:
        """A free one. Where the server allows only a few, threads wait for each other."""
        while _is_open(client):
            with self._lock:
                if self._idle:
                    return self._idle.pop()
                transport = client.get_transport()
                if transport and not self._is_at_limit:
                    try:
                        channel = transport.open_session()
                    except paramiko.ChannelException:
                        if not self._sessions:
                            raise
                        self._is_at_limit = True
                        continue
                    channel.settimeout(TIMEOUT)
                    channel.invoke_subsystem("sftp")
                    self._sessions += 1
                    return paramiko.SFTPClient(channel)
            time.sleep(0.002)
        raise EOFError("the connection has closed")


class _Dropped(FetchError):
    """The connection was lost in the middle of a request."""


class _RefuseUnknownHost(paramiko.MissingHostKeyPolicy):
    def __init__(self, command: str) -> None:
        self._command = command

    def missing_host_key(self, client: Any, hostname: str, key: paramiko.PKey) -> None:
        raise FetchError(
            f"the host key of {hostname} ({key.fingerprint}) is not in known_hosts: run "
            f"`{self._command}` once, and accept the key if it is the right one"
        )


def _connect(server: str, password: str | None = None, jumps: int = 0) -> paramiko.SSHClient:
    """`server` is `[user@]host[:port]`, where the host may be a name from `~/.ssh/config`."""
    user, _, place = server.rpartition("@")
    host, colon, port = place.rpartition(":")
    if not colon or place.endswith("]"):
        host, port = place, ""
    host = host.strip("[]")
    if port and not (port.isdecimal() and int(port) < 1 << 16):
        raise FetchError(f"{port!r} is no port: write sftp://{host}/path, or sftp://{host}:22/path")
    client = paramiko.SSHClient()
    client.set_log_channel(_LOG.name)
    command = shlex.join(["ssh", *["-p", port] * bool(port), f"{user}@{host}".lstrip("@")])
    client.set_missing_host_key_policy(_RefuseUnknownHost(command))
    try:
        options = _ssh_config().lookup(host)
        known = options.get("userknownhostsfile", "~/.ssh/known_hosts").split()
        _load_host_keys(client.get_host_keys(), ["/etc/ssh/ssh_known_hosts", *known])
        name, number = options["hostname"], int(port or options.get("port", "22"))
        client.connect(
            name,
            number,
            username=user or options.get("user") or getpass.getuser(),
            password=password,
            key_filename=[p for p in options.get("identityfile", ()) if os.path.exists(p)],
            sock=_tunnel(options, name, number, jumps),
            timeout=TIMEOUT,
            banner_timeout=TIMEOUT,
            auth_timeout=TIMEOUT,
            channel_timeout=TIMEOUT,
        )
    except (*_BROKEN, FetchError, ValueError) as error:
        # Once the keys are exchanged and the host is known, only the login is left to fail.
        is_login = _is_open(client) and isinstance(error, paramiko.SSHException)
        client.close()
        if isinstance(error, FetchError):
            raise
        if isinstance(error, paramiko.BadHostKeyException):
            raise FetchError(
                f"the host key of {place} ({error.key.fingerprint}) is not the one in known_hosts, "
                "so someone else may be answering: ask the machine's administrators"
            ) from None
        if is_login:
            raise FetchError(
                f"{place} refused the login: `{command}` has to work without a prompt, through "
                "ssh-agent or a key in ~/.ssh"
            ) from None
        raise FetchError(f"cannot connect to {place}: {error or 'it does not answer'}") from None
    return client


def _close(client: paramiko.SSHClient, owner: int) -> None:
    if os.getpid() == owner:  # a forked process shares the socket
        client.close()


def _load_host_keys(keys: paramiko.HostKeys, files: list[str]) -> None:
    """paramiko's own loader fails at a line with a marker, and so would not see `@revoked`."""
    paths = [Path(os.path.expanduser(file)) for file in files]
    texts = [path.read_text(errors="replace") for path in paths if path.exists()]
    lines = [line.split() for text in texts for line in text.splitlines()]
    revoked = {fields[3] for fields in lines if fields[:1] == ["@revoked"] and fields[3:]}
    for fields in lines:
        if fields[2:] and fields[0][0] not in "#@" and fields[2] not in revoked:
            # A line that cannot be understood makes no host known.
            with contextlib.suppress(InvalidHostKey, ValueError, paramiko.SSHException):
                entry = HostKeyEntry.from_line(" ".join(fields))
                if entry and entry.key:
                    for name in entry.hostnames:
                        keys.add(name, fields[1], entry.key)


def _ssh_config() -> paramiko.SSHConfig:
    path = os.path.expanduser("~/.ssh/config")
    return paramiko.SSHConfig.from_path(path) if os.path.exists(path) else paramiko.SSHConfig()


def _tunnel(options: paramiko.SSHConfigDict, host: str, port: int, jumps: int) -> Any:
    """The way to a host that is behind a gateway; None for a direct connection."""
    if options.get("proxycommand"):
        return paramiko.ProxyCommand(options["proxycommand"])
    gateway = options.get("proxyjump", "none")
    if gateway == "none":
        return None
    if "," in gateway or jumps >= _MOST_JUMPS:
        raise FetchError(f"ProxyJump {gateway} is not followed: give each host one gateway")
    transport = _connect(gateway, jumps=jumps + 1).get_transport()
    return transport and transport.open_channel("direct-tcpip", (host, port), ("", 0))


def _is_open(client: paramiko.SSHClient) -> bool:
    transport = client.get_transport()
    return transport is not None and transport.is_active()


def _on_server(path: str) -> str:
    """`/~/runs` is below the home folder, where a session starts."""
    return "." + path[2:] if path == "/~" or path.startswith("/~/") else path


def _make_folder(sftp: paramiko.SFTPClient, folder: str) -> None:
    try:
        sftp.stat(_on_server(folder))
    except FileNotFoundError:
        _make_folder(sftp, posixpath.dirname(folder))
        try:
            sftp.mkdir(_on_server(folder))
        except OSError:
            with contextlib.suppress(FileNotFoundError):
                sftp.stat(_on_server(folder))
                return  # another process has made it
            raise
