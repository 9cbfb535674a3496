"""An SFTP server on loopback, which serves this machine's files to one key and can fail."""

import contextlib
import io
import logging
import os
import socket
import threading
from collections import Counter

import paramiko
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

PASSWORD = "made-up/password"
logging.getLogger("tests.sftp").propagate = False
logging.getLogger("tests.sftp").addHandler(logging.NullHandler())


def new_key():
    """A private key, and its text."""
    text = Ed25519PrivateKey.generate().private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.OpenSSH,
        serialization.NoEncryption(),
    )
    return paramiko.Ed25519Key.from_private_key(io.StringIO(text.decode())), text


class Server:
    """`before(call, path)` is called ahead of each request, and may raise `OSError` to fail it."""

    def __init__(self, home):
        self.home, self.before = home, lambda call, path: None
        self.host_key, _ = new_key()
        self.user_key, text = new_key()
        self.calls, self.sent, self.logins, self.tunnels = Counter(), 0, 0, 0
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._transports, self.most_sessions = [], 10
        (home / ".ssh").mkdir(parents=True)
        (home / ".ssh/id_ed25519").write_bytes(text)
        self.trust(self.host_key)
        threading.Thread(target=self._serve, daemon=True).start()

    def trust(self, key):
        line = f"[127.0.0.1]:{self.port} {key.get_name()} {key.get_base64()}\n"
        (self.home / ".ssh/known_hosts").write_text(line)

    def url(self, path):
        return f"sftp://me@127.0.0.1:{self.port}{os.path.abspath(path)}"

    def drop_connections(self):
        for transport in self._transports:
            transport.close()

    def stop(self):
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.drop_connections()

    def _serve(self):
        with contextlib.suppress(OSError):
            while True:
                connection, _ = self._listener.accept()
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                transport = paramiko.Transport(connection)
                transport.set_log_channel("tests.sftp")
                transport.add_server_key(self.host_key)
                transport.set_subsystem_handler("sftp", paramiko.SFTPServer, _Files, self)
                self._transports.append(transport)
                transport.start_server(threading.Event(), _Door(self, transport))


class _Door(paramiko.ServerInterface):
    def __init__(self, server, transport):
        self._server, self._transport = server, transport
        self._sessions = 0

    def get_allowed_auths(self, username):
        return "publickey,password"

    def check_auth_publickey(self, username, key):
        return self._admit(username == "me" and key == self._server.user_key)

    def check_auth_password(self, username, password):
        return self._admit((username, password) == ("me", PASSWORD))

    def _admit(self, is_right):
        self._server.logins += 1
        return paramiko.AUTH_SUCCESSFUL if is_right else paramiko.AUTH_FAILED

    def check_channel_request(self, kind, chanid):
        self._sessions += 1
        if self._sessions > self._server.most_sessions:
            return paramiko.OPEN_FAILED_RESOURCE_SHORTAGE
        return paramiko.OPEN_SUCCEEDED

    def check_channel_direct_tcpip_request(self, chanid, origin, destination):
        """It is a gateway to itself, and to nothing else."""
        if destination != ("127.0.0.1", self._server.port):
            return paramiko.OPEN_FAILED_ADMINISTRATIVELY_PROHIBITED
        self._server.tunnels += 1
        threading.Thread(target=self._relay, args=(destination,), daemon=True).start()
        return paramiko.OPEN_SUCCEEDED

    def _relay(self, destination):
        def pump(source, target):
            with contextlib.suppress(OSError, EOFError):
                while data := source.recv(1 << 16):
                    target.sendall(data)

        with socket.create_connection(destination) as onward:
            channel = self._transport.accept(60)
            threading.Thread(target=pump, args=(onward, channel), daemon=True).start()
            pump(channel, onward)


def _request(method):
    def answer(self, path, *rest):
        path = os.path.join(self._server.home, path)
        self._server.calls[method.__name__] += 1
        try:
            self._server.before(method.__name__, path)
            result = method(self, path, *rest)
        except OSError as error:
            return paramiko.SFTPServer.convert_errno(error.errno)
        return paramiko.SFTP_OK if result is None else result

    return answer


class _Handle(paramiko.SFTPHandle):
    def read(self, offset, length):
        data = super().read(offset, length)
        self.server.sent += len(data)
        return data

    def stat(self):
        return paramiko.SFTPAttributes.from_stat(os.fstat(self.readfile.fileno()))


class _Files(paramiko.SFTPServerInterface):
    def __init__(self, door, server):
        super().__init__(door)
        self._server = server

    @_request
    def list_folder(self, path):
        found = []
        for name in os.listdir(path):
            with contextlib.suppress(FileNotFoundError):
                facts = os.lstat(os.path.join(path, name))
                found.append(paramiko.SFTPAttributes.from_stat(facts, name))
        return found

    @_request
    def stat(self, path):
        return paramiko.SFTPAttributes.from_stat(os.stat(path))

    @_request
    def readlink(self, path):
        return os.readlink(path)

    @_request
    def open(self, path, flags, attr):
        handle, writes = _Handle(flags), flags & (os.O_WRONLY | os.O_RDWR)
        file = os.fdopen(os.open(path, flags, 0o666), "wb" if writes else "rb", buffering=0)
        handle.server, handle.readfile, handle.writefile = self._server, file, file
        return handle

    @_request
    def remove(self, path):
        os.unlink(path)

    @_request
    def mkdir(self, path, attr):
        os.mkdir(path)

    @_request
    def rename(self, path, to):
        os.link(path, os.path.join(self._server.home, to))  # as OpenSSH does
        os.unlink(path)

    @_request
    def posix_rename(self, path, to):
        os.replace(path, os.path.join(self._server.home, to))

    def symlink(self, target, path):
        os.symlink(target, path)
        return paramiko.SFTP_OK
