"""A loopback server with as much of W&B's API as the real SDK needs for an online run."""

import contextlib
import gzip
import json
import re
import sys
import threading
from base64 import b64encode
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

from tests.readers.wandb import WandbRun

KEY = "0123456789abcdef0123456789abcdef01234567"
_FIELDS = {
    "displayName": "display_name",
    "groupName": "run_group",
    "jobType": "job_type",
    "tags": "tags",
    "sweep": "sweep_id",
    "project": "project",
    "entity": "entity",
}


@contextlib.contextmanager
def serving(monkeypatch):
    """A running server, at which W&B points with its key."""
    with Server() as server:
        monkeypatch.setenv("WANDB_BASE_URL", server.url)
        monkeypatch.setenv("WANDB_API_KEY", KEY)
        monkeypatch.setenv("WANDB_MODE", "online")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class Server(ThreadingHTTPServer):
    """`fault(what)` may give an HTTP status for "stream", "upload" or a GraphQL operation."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.runs = defaultdict(WandbRun)
        self.fault = lambda what: None
        #: The ids of deleted runs, which W&B never takes again.
        self.deleted = set()
        self.lock = threading.Lock()
        self._artifacts = []

    def handle_error(self, request, client_address):
        if not isinstance(sys.exc_info()[1], ConnectionError):  # tests kill clients
            super().handle_error(request, client_address)

    def stream(self, run_id, request):
        run = self.runs[run_id]
        files = request.get("files") or {}
        if history := files.get("wandb-history.jsonl"):
            # Appending, rather than going by the offset, shows any row that is sent twice.
            run.rows += map(json.loads, history["content"])
        if summary := files.get("wandb-summary.json"):
            run.summary = json.loads(summary["content"][-1])
        run.preempting |= bool(request.get("preempting"))
        if request.get("complete"):
            run.exit_code = request.get("exitcode", 0)
        return {"exitcode": None, "limits": {}}

    def upload(self, path, data):
        kind, owner, name = path.split("/", 2)
        if kind == "run":
            self.runs[owner].files[name] = data
        elif kind == "artifact":
            self._artifacts[int(owner)]["files"][name] = data

    def graphql(self, operation, given):
        answer = getattr(self, f"_{operation}", None)
        return {"data": answer(given) if answer else {}}

    def _Viewer(self, given):
        viewer = {"id": "1", "entity": "me", "username": "me", "flags": "{}"}
        return {"viewer": {**viewer, "teams": {"edges": []}}}

    _anonymous = _Viewer  # wandb 0.24 checks a key with a query that has no name

    def _ServerFeaturesQuery(self, given):
        return {"serverInfo": {"features": []}}

    def _InputFields(self, given):
        return {"TypeInfo": {"inputFields": [{"name": "tags"}]}}

    def _RunResumeStatus(self, given):
        run = self.runs.get(given["name"])
        bucket = run and {
            "id": given["name"],
            "name": given["name"],
            "summaryMetrics": json.dumps(run.summary),
            "historyLineCount": len(run.rows),
            "historyTail": json.dumps([json.dumps(row) for row in run.rows[-1:]]),
            "eventsLineCount": 0,
            "eventsTail": "[]",
            "logLineCount": 0,
            "config": json.dumps({key: {"value": value} for key, value in run.config.items()}),
            "wandbConfig": '{"t": 1}',
        }
        return {"model": {"id": "1", "name": given["project"], "bucket": bucket}}

    _RowsHeld = _RunResumeStatus

    def _UpsertBucket(self, given):
        run_id = given.get("name") or given["id"]
        run = self.runs[run_id]
        run.fields |= {ours: given[theirs] for theirs, ours in _FIELDS.items() if given.get(theirs)}
        if given.get("config"):
            run.config = {k: v["value"] for k, v in json.loads(given["config"]).items()}
        entity = {"id": "1", "name": run.fields.get("entity", "me")}
        bucket = {
            "id": run_id,
            "name": run_id,
            "displayName": run.fields.get("display_name"),
            "project": {"id": "1", "name": run.fields.get("project"), "entity": entity},
            "historyLineCount": len(run.rows),
        }
        return {"upsertBucket": {"bucket": bucket, "inserted": True}}

    def _NotifyScriptableRunAlert(self, given):
        self.runs[given["runName"]].alerts.append(
            (given["title"], given["text"], given["severity"])
        )
        return {"notifyScriptableRunAlert": {"success": True}}

    def _CreateRunFiles(self, given):
        files = [
            {"name": n, "uploadUrl": self._put("run", given["run"], n)} for n in given["files"]
        ]
        return {"createRunFiles": {"runID": given["run"], "uploadHeaders": [], "files": files}}

    def _ArtifactType(self, given):
        return {"project": {"artifact": None}}

    def _CreateArtifact(self, given):
        given = given["input"]
        aliases = [alias["alias"] for alias in given["aliases"]]
        name, run = given["artifactCollectionName"], given["runName"]
        self._artifacts.append({"name": name, "aliases": aliases, "run": run, "files": {}})
        artifact = {"id": str(len(self._artifacts) - 1), "state": "PENDING", "artifactSequence": {}}
        return {"createArtifact": {"artifact": artifact}}

    def _CreateArtifactManifest(self, given):
        file = {"id": "1", "uploadUrl": self._put("manifest", "0", "m"), "uploadHeaders": []}
        return {"createArtifactManifest": {"artifactManifest": {"id": "1", "file": file}}}

    def _CreateArtifactFiles(self, given):
        nodes = [
            {
                "uploadUrl": self._put("artifact", file["artifactID"], file["name"]),
                "uploadHeaders": [],
                "artifact": {"id": file["artifactID"]},
            }
            for file in given.get("input", given)["artifactFiles"]
        ]
        return {"createArtifactFiles": {"files": {"edges": [{"node": node} for node in nodes]}}}

    def _CommitArtifact(self, given):
        artifact = self._artifacts[int(given["artifactID"])]
        self.runs[artifact["run"]].artifacts.append(artifact)
        return {"commitArtifact": {"artifact": {"id": given["artifactID"], "digest": "0"}}}

    def _ArtifactByID(self, given):
        project = {"id": "1", "internalId": "1", "name": "p", "entity": {"name": "me"}}
        project["entityName"] = "me"
        name = self._artifacts[int(given["id"])]["name"]
        artifact = {
            **dict.fromkeys(("description", "metadata", "historyStep", "commitHash", "updatedAt")),
            **dict.fromkeys(("versionIndex", "ttlDurationSeconds", "size", "fileCount"), 0),
            "__typename": "Artifact",
            "id": given["id"],
            "artifactSequence": {
                "__typename": "ArtifactSequence",
                "name": name,
                "project": project,
            },
            "artifactType": {"name": "artifact"},
            "ttlIsInherited": False,
            "tags": [],
            "aliases": [],
            "state": "COMMITTED",
            "digest": "0",
            "createdAt": "2026-01-01T00:00:00",
        }
        return {"artifact": artifact}

    _ArtifactByIDShort = _ArtifactByID  # as wandb 0.21 asks

    def _put(self, kind, owner, name):
        return f"{self.url}/put/{kind}/{owner}/{quote(name)}"


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        request, server = json.loads(self._body()), self.server
        if self.headers["Authorization"] != f"Basic {b64encode(f'api:{KEY}'.encode()).decode()}":
            self._reply(401, {"errors": [{"message": "user is not logged in"}]})
        elif self.path == "/graphql":
            named = re.search(r"(?:query|mutation)\s+(\w+)", request["query"])
            operation = named[1] if named else "anonymous"
            given = request.get("variables") or {}
            if operation == "UpsertBucket" and given.get("name") in server.deleted:
                said = f"run {given['name']} was previously created and deleted; try a new run id"
                self._reply(409, {"errors": [{"message": said, "path": ["upsertBucket"]}]})
            else:
                self._answer(operation, server.graphql, operation, given)
        else:
            self._answer("stream", server.stream, self.path.split("/")[-2], request)

    def do_PUT(self):
        path = unquote(self.path.removeprefix("/put/"))
        self._answer("upload", self.server.upload, path, self._body())

    def log_message(self, *_):
        pass

    def _body(self):
        data = self.rfile.read(int(self.headers["Content-Length"] or 0))
        return gzip.decompress(data) if self.headers["Content-Encoding"] == "gzip" else data

    def _answer(self, what, serve, *arguments):
        if status := self.server.fault(what):
            self._reply(status, {"error": "a fault"})
            return
        with self.server.lock:
            answer = serve(*arguments)
        self._reply(200, answer)

    def _reply(self, status, answer):
        data = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)
