"""A real OTLP receiver on this machine, for as long as a `with` block lasts.

It is Rotel (`pip install --pre rotel`), an OpenTelemetry collector. Rotel cannot write files, so
it forwards what it has decoded to a small server here, which stores each request in a folder.
"""

from __future__ import annotations

import gzip
import importlib.util
import itertools
import os
import re
import socket
import subprocess
import sys
import sysconfig
import threading
import time
import urllib.request
from collections import Counter
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from opentelemetry.proto.logs.v1.logs_pb2 import LogsData, ResourceLogs
from opentelemetry.proto.metrics.v1.metrics_pb2 import MetricsData, ResourceMetrics
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans, TracesData

HOST = "127.0.0.1"
PATIENCE = 120.0
# Each signal, with the word that Rotel's log has for it.
SIGNALS = {"metrics": "metrics", "logs": "logs", "traces": "spans"}
# A request of empty resources, more of them than a run ever sends.
MARKER_SIZE = 7
MARKER = MetricsData(resource_metrics=[ResourceMetrics()] * MARKER_SIZE).SerializeToString()


class Receiver:
    """Stores what it receives in `folder`, as OTLP protobuf. It can be read at any time."""

    http_endpoint: str
    grpc_endpoint: str

    def __init__(self, folder: Path | str) -> None:
        self.folder = Path(folder).absolute()
        self._log = self.folder / "rotel.log"
        self._rotel: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Receiver:
        self.folder.mkdir(parents=True, exist_ok=True)
        self._store, self._markers = _Store(self.folder), 0
        threading.Thread(target=self._store.serve_forever, args=(0.05,), daemon=True).start()
        try:
            # Another program may take a port between our choosing it and Rotel's start.
            if not any(self._start() for _ in range(5)):
                raise RuntimeError(f"Rotel did not start: {self._log.read_text()[-1000:]}")
        except BaseException:
            self._stop()
            raise
        return self

    def __exit__(self, *error: object) -> None:
        try:
            if error[0] is None:
                self.settle()
        finally:
            self._stop()

    def settle(self) -> None:
        """Waits until everything that Rotel has accepted is in the folder."""
        if self._rotel is None:
            return
        # Its log has a line for each request, so those up to a marker say how many to expect.
        self._markers += 1
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        for signal in SIGNALS:
            url, kind = f"{self.http_endpoint}/v1/{signal}", "application/x-protobuf"
            request = urllib.request.Request(url, MARKER, {"Content-Type": kind})
            direct.open(request, timeout=PATIENCE).close()
        deadline = time.monotonic() + PATIENCE
        while not all(map(self._forwarded, SIGNALS)):
            if time.monotonic() > deadline:
                raise TimeoutError(f"Rotel is stuck: see {self._log}")
            time.sleep(0.01)

    def metrics(self) -> Iterator[ResourceMetrics]:
        self.settle()
        for path in sorted(self.folder.glob("*.metrics.pb")):
            yield from MetricsData.FromString(path.read_bytes()).resource_metrics

    def logs(self) -> Iterator[ResourceLogs]:
        self.settle()
        for path in sorted(self.folder.glob("*.logs.pb")):
            yield from LogsData.FromString(path.read_bytes()).resource_logs

    def traces(self) -> Iterator[ResourceSpans]:
        self.settle()
        for path in sorted(self.folder.glob("*.traces.pb")):
            yield from TracesData.FromString(path.read_bytes()).resource_spans

    def count_points(self) -> int:
        """The numbers that runs logged, without the gauges about the runs themselves."""
        return sum(
            len(metric.gauge.data_points)
            for resource in self.metrics()
            for scope in resource.scope_metrics
            for metric in scope.metrics
            if not metric.name.startswith("run.")
        )

    def _forwarded(self, signal: str) -> bool:
        stored = self._store.requests[signal]
        sizes = re.findall(rf'"resource_{SIGNALS[signal]}":(\d+)', self._log.read_text())
        return sizes.count(str(MARKER_SIZE)) >= self._markers and stored >= len(sizes)

    def _start(self) -> bool:
        spec = importlib.util.find_spec("rotel")
        if spec is None or spec.origin is None:
            raise RuntimeError("the receiver needs Rotel: pip install --pre rotel")
        with socket.create_server((HOST, 0)) as one, socket.create_server((HOST, 0)) as other:
            http, grpc = one.getsockname()[1], other.getsockname()[1]
        self.http_endpoint, self.grpc_endpoint = f"http://{HOST}:{http}", f"http://{HOST}:{grpc}"
        command = [
            *(str(Path(spec.origin).with_name("rotel-agent")), "start"),
            *("--otlp-http-endpoint", f"{HOST}:{http}", "--otlp-grpc-endpoint", f"{HOST}:{grpc}"),
            *("--exporter", "otlp", "--otlp-exporter-protocol", "http"),
            *("--otlp-exporter-endpoint", f"http://{HOST}:{self._store.server_port}"),
            *("--otlp-exporter-compression", "gzip", "--otlp-exporter-request-timeout", "120s"),
            "--disable-batching",
            *("--log-format", "json", *(f"--debug-log={signal}" for signal in SIGNALS)),
        ]
        # Rotel links to libpython, which pyenv, conda and uv keep off the system's search path.
        libraries = f"{sys.base_prefix}/lib:{sysconfig.get_config_var('LIBDIR')}"
        env = {"LD_LIBRARY_PATH": libraries}
        with self._log.open("wb") as log:
            self._rotel = subprocess.Popen(command, env=env, stdout=log, stderr=log)
        deadline = time.monotonic() + PATIENCE
        while self._rotel.poll() is None and time.monotonic() < deadline:
            if _listening(http) and _listening(grpc):
                return True
            time.sleep(0.02)
        self._rotel.kill()
        self._rotel.wait()
        return False

    def _stop(self) -> None:
        rotel, self._rotel = self._rotel, None
        if rotel is not None:
            rotel.kill()
            rotel.wait()
        self._store.shutdown()
        self._store.server_close()


class _Store(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, folder: Path) -> None:
        super().__init__((HOST, 0), _Handler)
        self.folder = folder
        self.numbers = itertools.count(len(list(folder.glob("*.pb"))))
        self.requests: Counter[str] = Counter()
        self._lock = threading.Lock()

    def keep(self, signal: str, body: bytes) -> None:
        with self._lock:
            if body not in (b"", MARKER):
                (draft := self.folder / "draft").write_bytes(body)
                os.replace(draft, self.folder / f"{next(self.numbers):08}.{signal}.pb")
            self.requests[signal] += 1


class _Handler(BaseHTTPRequestHandler):
    server: _Store

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.keep(self.path.rpartition("/")[2], gzip.decompress(body))
        self.send_response(200)
        self.send_header("Content-Type", "application/x-protobuf")
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *args: object, **kwargs: object) -> None:
        pass


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
