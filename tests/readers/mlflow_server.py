"""Serves MLflow's own application behind a proxy that fails as `faults.json` says."""

import io
import json
import os
import socket
import sys
import threading
import time
from pathlib import Path

# What `mlflow server` tells its workers.
os.environ.update(
    _MLFLOW_SERVER_FILE_STORE=f"sqlite:///{Path.cwd()}/server.db",
    _MLFLOW_SERVER_ARTIFACT_ROOT="mlflow-artifacts:/",
    _MLFLOW_SERVER_ARTIFACT_DESTINATION=str(Path.cwd() / "files"),
    _MLFLOW_SERVER_SERVE_ARTIFACTS="true",
    MLFLOW_DISABLE_TELEMETRY="true",
)

from mlflow.server import app
from werkzeug.serving import make_server


def fault_for(request):
    faults = json.loads(Path("faults.json").read_text())
    return next((fault for word, fault in faults.items() if word.encode() in request), None)


def proxy(environ, start_response):
    path, body = environ["PATH_INFO"].encode(), b""
    while left := int(environ.get("CONTENT_LENGTH") or 0) - len(body):
        body += environ["wsgi.input"].read(min(left, 1 << 20))
        if fault_for(path) == "slow":
            time.sleep(0.25)
    while (fault := fault_for(path + body)) == "mute":
        time.sleep(0.05)
    if isinstance(fault, int):
        start_response(f"{fault} Fault", [("Content-Type", "text/html")])
        return [b"<html>the proxy says no</html>"]
    return app({**environ, "wsgi.input": io.BytesIO(body)}, start_response)


app.test_client().get("/api/2.0/mlflow/experiments/get?experiment_id=0")  # makes the store
server = make_server("127.0.0.1", 0, proxy, threaded=True)
# Left to grow, the buffer may take most of a slow upload, whose sender then only waits.
server.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 18)
threading.Thread(target=server.serve_forever, daemon=True).start()
print(f"http://127.0.0.1:{server.server_port}", flush=True)
sys.stdin.read()
os._exit(0)
