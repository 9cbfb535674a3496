"""Loopback OTLP servers that misbehave on request."""

import contextlib
import gzip
import socket
import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import (
    ExportMetricsServiceRequest,
    ExportMetricsServiceResponse,
)
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from tests.readers.otel import Received


class Request(NamedTuple):
    signal: str
    path: str
    headers: dict
    body: bytes
    time: float

    def has(self, text):
        return text.encode() in self.body


class Reply(NamedTuple):
    """`code` is an HTTP status or the name of a gRPC one. `headers` are gRPC's trailers."""

    code: Any
    body: bytes = b""
    headers: Any = ()


#: The server closes the connection, or says nothing until it is stopped.
HANG_UP, MUTE = Reply("hang up"), Reply("mute")


def partial_success(rejected, message):
    response = ExportMetricsServiceResponse()
    response.partial_success.rejected_data_points = rejected
    response.partial_success.error_message = message
    return response.SerializeToString()


class Server(contextlib.AbstractContextManager):
    """`answer(request)` gives a `Reply`, or None to accept. Only successes count as `accepted`."""

    def __init__(self):
        self.answer = lambda request: None
        self.seen, self.accepted = [], []
        self.stopping = threading.Event()

    def first(self, *replies, when=lambda request: True):
        """Gives these replies to the first requests that match."""
        left = list(replies)
        self.answer = lambda request: left.pop(0) if left and when(request) else None

    def received(self, run):
        metrics, logs, traces = [], [], []
        for request in list(self.accepted):
            if request.signal == "logs":
                logs += ExportLogsServiceRequest.FromString(request.body).resource_logs
            elif request.signal == "traces":
                traces += TracesData.FromString(request.body).resource_spans
            else:
                metrics += ExportMetricsServiceRequest.FromString(request.body).resource_metrics
        return Received.of(metrics, logs, run.id, traces=traces)

    def handle(self, path, headers, body):
        signal = "logs" if "logs" in path else "traces" if "trace" in path else "metrics"
        request = Request(signal, path, headers, body, time.monotonic())
        self.seen.append(request)
        reply = self.answer(request)
        if reply is MUTE:
            self.stopping.wait()
        if reply is None or reply.code in (200, "OK"):
            self.accepted.append(request)
        return reply


class HttpServer(Server):
    """Holds its port from the start, and refuses connections until it is told to `listen`."""

    protocol = "http/protobuf"

    def __init__(self, listening=True, tls=None):
        super().__init__()
        self._server = server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler, False)
        server.owner, server.handle_error = self, lambda *args: None
        server.server_bind()
        if tls:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=tls.authority)
            context.load_cert_chain(tls.certificate, tls.key)
            context.verify_mode = ssl.CERT_REQUIRED
            server.socket = context.wrap_socket(server.socket, server_side=True)
        self.endpoint = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        self._thread = threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True)
        if listening:
            self.listen()

    def listen(self):
        self._server.server_activate()
        self._thread.start()

    def __exit__(self, *error):
        self.stopping.set()
        if self._thread.is_alive():
            self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        self.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = self.rfile.read(int(headers.get("content-length", 0)))
        body = gzip.decompress(body) if headers.get("content-encoding") == "gzip" else body
        reply = self.server.owner.handle(self.path, headers, body) or Reply(200)
        if reply in (HANG_UP, MUTE):
            self.close_connection = True
            return
        self.send_response(reply.code)
        for name, value in {"content-length": len(reply.body), **dict(reply.headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply.body)

    do_GET = do_POST  # so that a redirect that was followed would be seen

    def log_message(self, *args):
        pass


class GrpcServer(Server):
    protocol = "grpc"

    def __init__(self, tls=None, most_bytes=4 << 20, signals=("metrics", "logs")):
        import grpc

        super().__init__()
        self._pool = ThreadPoolExecutor(4)
        options = [("grpc.max_receive_message_length", most_bytes), ("grpc.so_reuseport", 0)]
        self._server = server = grpc.server(self._pool, options=options)
        for signal in signals:
            service = f"opentelemetry.proto.collector.{signal}.v1.{signal.title()}Service"
            export = grpc.unary_unary_rpc_method_handler(self._exporter(service, grpc.StatusCode))
            handler = grpc.method_handlers_generic_handler(service, {"Export": export})
            server.add_generic_rpc_handlers([handler])
        if tls:
            pair = (tls.key.read_bytes(), tls.certificate.read_bytes())
            credentials = grpc.ssl_server_credentials([pair], tls.authority.read_bytes(), True)
            port = server.add_secure_port("127.0.0.1:0", credentials)
        else:
            port = server.add_insecure_port("127.0.0.1:0")
        self.endpoint = f"{'https' if tls else 'http'}://127.0.0.1:{port}"
        server.start()

    def _exporter(self, service, codes):
        def export(body, context):
            reply = self.handle(service, dict(context.invocation_metadata()), body) or Reply("OK")
            if reply.code not in ("OK", MUTE.code):
                context.set_trailing_metadata(tuple(dict(reply.headers).items()))
                context.abort(codes[reply.code], reply.body.decode())
            return reply.body

        return export

    def __exit__(self, *error):
        self.stopping.set()
        self._server.stop(0).wait()
        self._pool.shutdown()
