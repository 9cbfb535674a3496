"""The page in Firefox, which speaks WebDriver BiDi without a driver."""

import itertools
import json
import os
import re
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest
import websocket

from tests.compare.making import make_sweep, open_job
from tests.probes import wait_for
from tests.report.browser import Watcher

pytestmark = pytest.mark.matrix

# A new profile would call Mozilla's services. These send all but files to a closed port.
PREFERENCES = {
    "network.proxy.type": 1,
    **{f"network.proxy.{kind}": "127.0.0.1" for kind in ("http", "ssl")},
    "network.proxy.failover_direct": False,
    "network.proxy.allow_bypass": False,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
}


class Firefox:
    def __init__(self, address):
        self.socket = websocket.create_connection(address, 120, suppress_origin=True)
        self.numbers, self.errors = itertools.count(), []
        self.call("session.new", capabilities={})
        self.call("session.subscribe", events=["log.entryAdded"])
        self.context = self.call("browsingContext.getTree")["contexts"][0]["context"]

    def call(self, method, **params):
        number = next(self.numbers)
        self.socket.send(json.dumps({"id": number, "method": method, "params": params}))
        while (answer := json.loads(self.socket.recv())).get("id") != number:
            if answer["params"]["level"] == "error":
                self.errors.append(answer["params"]["text"])
        assert answer["type"] == "success", answer
        return answer["result"]

    def value(self, code):
        options = {"target": {"context": self.context}, "awaitPromise": True}
        found = self.call("script.evaluate", expression=f"JSON.stringify({code})", **options)
        assert found["type"] == "success", found
        return json.loads(found["result"].get("value", "null"))

    def texts(self, selector):
        wait_for(lambda: self.value("!document.body.hasAttribute('aria-busy')"))
        return self.value(f"[...document.querySelectorAll({selector!r})].map(e => e.textContent)")


@pytest.fixture
def firefox():
    path = shutil.which("firefox-esr") or shutil.which("firefox")
    if path is None:
        pytest.skip("Firefox is not on PATH")
    Path("profile").mkdir()
    with socket.socket() as closed, Path("firefox.log").open("w") as log:
        closed.bind(("127.0.0.1", 0))
        ports = {f"network.proxy.{kind}_port": closed.getsockname()[1] for kind in ("http", "ssl")}
        lines = (
            f"user_pref({json.dumps([*pair])[1:-1]});" for pair in (PREFERENCES | ports).items()
        )
        Path("profile/user.js").write_text("\n".join(lines))
        words = [path, "--headless", "--profile", "profile", "--remote-debugging-port", "0"]
        process = subprocess.Popen(words, stdout=log, stderr=log, start_new_session=True)
        try:
            wait_for(lambda: "ws://" in Path("firefox.log").read_text())
            yield Firefox(re.search(r"ws://\S+", Path("firefox.log").read_text())[0] + "/session")
        finally:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def test_it_ranks_draws_and_follows(firefox):
    watcher = Watcher(make_sweep("s"))
    address = watcher.write().as_uri()
    firefox.call("browsingContext.navigate", context=firefox.context, url=address, wait="complete")
    assert firefox.texts("#winner strong") == ["lr=0.1,seed=1", "0.1"]
    assert "val/loss" in firefox.texts("#charts figure:has(.js-line) h3")
    firefox.value("document.querySelector('[aria-label=\"choose lr=0.1,seed=0\"]').click()")
    assert firefox.texts("#legend span") == ["lr=0.1,seed=0"]
    with open_job("s", 7, {"lr": 3.0, "seed": 1}) as run:
        run.log({"val/loss": 0.5})
        watcher.write()
        wait_for(lambda: firefox.texts("h1") == ["version 2"])
    assert "1 running" in firefox.texts("#census .status")
    assert (firefox.texts("#legend span"), firefox.errors) == (["lr=0.1,seed=0"], [])
