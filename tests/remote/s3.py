"""A real S3 server on loopback, behind a gate that counts requests and can fail them."""

import contextlib
import http.client
import http.server
import itertools
import json
import os
import socket
import subprocess
import threading
import time
from collections import Counter
from pathlib import Path

KEY, SECRET, BUCKET = "made-up-key", "made-up-secret", "tests"


def free_ports(count):
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(count)]
        for each in sockets:
            each.bind(("127.0.0.1", 0))
        return [each.getsockname()[1] for each in sockets]


class Gate(http.server.ThreadingHTTPServer):
    """Passes requests on. `fault` is None, "busy" (503), "cut" (no answer) or "mute" (it hangs)."""

    daemon_threads = True

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Passing)
        self.behind, self.fault = port, None
        self.reset()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def reset(self):
        #: By method, with LIST for a listing; and the bytes of the bodies in each direction.
        self.requests, self.uploaded, self.downloaded = Counter(), 0, 0

    def handle_error(self, request, address):
        pass  # clients are killed in the middle of requests


class _Passing(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _pass_on(self):
        gate, size = self.server, int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(size)
        fault = gate.fault
        while gate.fault == "mute":
            time.sleep(0.02)
        if fault in ("cut", "mute") or len(body) < size:
            self.close_connection = True
            return
        status, headers, answer = 503, [("Content-Length", "0")], b""
        if fault is None:
            with contextlib.closing(http.client.HTTPConnection("127.0.0.1", gate.behind)) as server:
                passed = {k: v for k, v in self.headers.items() if k.lower() != "expect"}
                server.request(self.command, self.path, body, passed)
                reply = server.getresponse()
                status, answer = reply.status, reply.read()
                headers = [(k, v) for k, v in reply.getheaders() if k != "Transfer-Encoding"]
                if reply.getheader("Content-Length") is None and status != 204:
                    headers.append(("Content-Length", str(len(answer))))
            gate.requests["LIST" if "list-type=" in self.path else self.command] += 1
            gate.uploaded += len(body)
            gate.downloaded += len(answer)
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(answer)

    do_GET = do_PUT = do_POST = do_HEAD = do_DELETE = _pass_on

    def log_message(self, *_):
        pass


class S3:
    """SeaweedFS with one bucket. Clients need `env`, and nothing else of AWS's variables."""

    def __init__(self, folder: Path):
        names = [f"-{part}.port{kind}" for part in _PARTS for kind in ("", ".grpc")]
        ports = dict(zip(names, free_ports(len(names)), strict=True))
        login = {"accessKey": KEY, "secretKey": SECRET}
        user = {"name": "tests", "credentials": [login], "actions": ["Admin", "Read", "Write"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
        command = [
            *("weed", "server", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"),
            *(f"-dir={folder}", "-s3", f"-s3.config={folder / 's3.json'}", "-s3.port.iceberg=0"),
            *("-volume.max=100", "-master.volumeSizeLimitMB=8000", "-master.electionTimeout=1s"),
            # Relative, as a socket's whole path may have only about 100 bytes.
            *("-filer.localSocket=f", "-s3.localSocket=s"),
            *(f"{name}={port}" for name, port in ports.items()),
        ]
        self._log = folder / "log"
        # Each further volume that a new server makes for a bucket holds up writes for 15 s.
        env = os.environ | {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}
        with self._log.open("w") as log:
            self._process = subprocess.Popen(command, cwd=folder, env=env, stdout=log, stderr=log)
        self.gate = Gate(ports["-s3.port"])
        self._numbers = itertools.count()
        self.env = {
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.gate.server_port}",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }

    def wait_until_ready(self):
        """Call it with `env` set."""
        import s3fs

        assert os.environ["AWS_ENDPOINT_URL"] == self.env["AWS_ENDPOINT_URL"]
        client, deadline = s3fs.S3FileSystem(skip_instance_cache=True), time.monotonic() + 120
        while True:
            try:
                with contextlib.suppress(FileExistsError):
                    client.call_s3("create_bucket", Bucket=BUCKET)
                client.pipe_file(f"{BUCKET}/ready", bytes(5000))
                return
            except Exception:
                if time.monotonic() > deadline or self._process.poll() is not None:
                    raise RuntimeError(self._log.read_text()[-3000:]) from None
                time.sleep(0.3)

    def new_url(self):
        return f"s3://{BUCKET}/{next(self._numbers)}/runs"

    def stop(self):
        self.gate.shutdown()
        self.gate.server_close()
        self._process.kill()
        self._process.wait()


_PARTS = ("master", "volume", "filer", "s3")
