"""Credentials go to the address they are meant for, and nowhere else."""

import base64
import datetime
import ipaddress
import logging
from pathlib import Path
from types import SimpleNamespace

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

import burn_telemetry as bt
from tests.destinations.otel.runs import assert_complete, otel, stored_bytes, sync, whole_run
from tests.destinations.otel.servers import GrpcServer, HttpServer, Reply
from tests.probes import notices, python

pytestmark = pytest.mark.slow

SECRET = "hunter2-s3cr3t"


@pytest.fixture
def tls(tmp_path):
    """One self-signed certificate for 127.0.0.1, as authority, server and client."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "test")])
    now, day = datetime.datetime.now(datetime.timezone.utc), datetime.timedelta(1)
    address = x509.IPAddress(ipaddress.ip_address("127.0.0.1"))
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([address]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, paths = serialization.Encoding.PEM, (tmp_path / "cert.pem", tmp_path / "key.pem")
    paths[0].write_bytes(certificate.public_bytes(pem))
    paths[1].write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return SimpleNamespace(authority=paths[0], certificate=paths[0], key=paths[1])


def undelivered(server, destination):
    server.answer = lambda request: Reply(401)
    run = whole_run(destination)
    server.answer = lambda request: None
    server.seen.clear()
    return run


def test_headers_are_sent_and_not_stored(server):
    destination = otel(server, headers={"X-Scope": SECRET})
    run = whole_run(destination)
    assert {request.headers["x-scope"] for request in server.seen} == {SECRET}
    assert SECRET.encode() not in stored_bytes(run.dir)
    assert not any(request.has(SECRET) for request in server.seen)
    assert SECRET not in repr(destination) + repr(destination._settings)


def test_a_hydra_sweep_leaves_its_credentials_in_no_file(http, monkeypatch):
    Path("config.yaml").write_text("defaults: [_self_, logger: console]\nlr: 0\n")
    monkeypatch.setenv("KEY", f"{SECRET}-key")
    monkeypatch.setenv("URL", http.endpoint.replace("//", f"//me:{SECRET}@"))
    code = """
        import hydra
        @hydra.main(os.getcwd(), "config", None)
        def main(cfg):
            with bt.start(cfg) as run:
                run.log({"loss": cfg.lr})
        main()
    """
    done = python(
        code,
        *("-m", "lr=1,2", "hydra.sweep.dir=sweep", "logger=otel", "telemetry.close_timeout=120"),
        *("logger.otel.endpoint=${oc.env:URL}", "+logger.otel.headers.x-key=${oc.env:KEY}"),
    )
    assert done.returncode == 0, done.stderr
    login = base64.b64encode(f"me:{SECRET}".encode()).decode()
    sent = {(request.headers["authorization"], request.headers["x-key"]) for request in http.seen}
    assert sent == {(f"Basic {login}", f"{SECRET}-key")}
    received = http.received(bt.load("sweep/1"))
    assert (received.resource["sweep.values.lr"], received.readback().config["lr"]) == (2, 2)
    left = stored_bytes(".") + b"".join(r.body for r in http.seen)
    for secret in (SECRET, login):
        assert secret not in done.stdout + done.stderr
        assert secret.encode() not in left


@pytest.mark.parametrize("source", ["option", "variable", "login", "query"])
def test_a_receiver_that_quotes_credentials_leaks_none(http, source, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG, "burn_telemetry")
    http.answer = lambda request: Reply(401, f"{SECRET} {request[1:3]}".encode())
    options = {
        "option": {"headers": {"authorization": f"Bearer {SECRET}"}},
        "login": {"endpoint": http.endpoint.replace("//", f"//me:{SECRET}@")},
        "query": {"endpoint": None},
    }.get(source, {})
    if source == "variable":
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", f"authorization=Bearer%20{SECRET}")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"{http.endpoint}?k={SECRET}")
    run = whole_run(otel(http, **options))
    said = caplog.text + otel(http, **options).diagnose()[0] + repr(otel(http, **options))
    assert "HTTP 401" in said
    login = base64.b64encode(f"me:{SECRET}".encode()).decode()
    for secret in (SECRET, login):
        assert secret not in said
        assert secret.encode() not in stored_bytes(run.dir)
    assert any(secret in str(http.seen[0]) for secret in (SECRET, login))


@pytest.mark.parametrize(
    "options",
    [
        {"endpoint": f"http://me:{SECRET}/x@host"},
        {"endpoint": f"http://me:12/{SECRET}@host"},
        {"endpoint": f"ftp://me:{SECRET}@host"},
        {"headers": {"authorization": f"{SECRET}\r\nx: y"}},
        {"headers": {f"Authorization: {SECRET}": ""}},
    ],
)
def test_a_refused_option_is_not_repeated(options):
    with pytest.raises(bt.ConfigError) as caught:
        bt.OTel(**options)
    assert SECRET not in str(caught.value)


def test_netrc_is_never_used(http, monkeypatch):
    Path("netrc").write_text(f"default login me password {SECRET}\n")
    monkeypatch.setenv("NETRC", str(Path("netrc").absolute()))
    assert otel(http).diagnose() == []
    assert "authorization" not in http.seen[0].headers


def test_sync_needs_the_password_again_and_then_goes_on(http, capsys):
    with_login = http.endpoint.replace("//", f"//me:{SECRET}@")
    run = undelivered(http, bt.OTel(endpoint=with_login))
    http.answer = lambda request: None if "authorization" in request.headers else Reply(401)
    assert sync(run) == 1
    assert "logger.otel.headers" in capsys.readouterr().err
    assert sync(run, f"logger.otel.endpoint='{with_login}'") == 0
    assert_complete(http, run)


@pytest.mark.parametrize("variable", ["HEADERS", "METRICS_HEADERS", "LOGS_HEADERS"])
def test_sync_keeps_ambient_headers_from_an_address_in_the_run(http, variable, monkeypatch, capsys):
    run = undelivered(http, otel(http))
    monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{variable}", f"x-key={SECRET}")
    assert sync(run) == 1
    assert f"OTEL_EXPORTER_OTLP_{variable}" in capsys.readouterr().err
    assert http.seen == []
    assert sync(run, "--trust") == 0
    assert_complete(http, run)


def test_sync_sends_typed_headers_only_to_a_typed_address(http, capsys):
    run = undelivered(http, bt.OTel(endpoint=http.endpoint))
    header = f"+logger.otel.headers.x-scope={SECRET}"
    assert (sync(run, header), http.seen) == (1, [])
    assert "--trust" in capsys.readouterr().err
    assert sync(run, header, f"logger.otel.endpoint={http.endpoint}") == 0
    assert {request.headers["x-scope"] for request in http.seen} == {SECRET}


def test_sync_sends_ambient_headers_to_the_ambient_address(http, monkeypatch):
    run = undelivered(http, otel(http))
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", f"x-key={SECRET}")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"{http.endpoint}/")
    assert sync(run) == 0
    assert {request.headers["x-key"] for request in http.seen} == {SECRET}


def test_other_ways_to_divert_credentials_are_hazards(tls, tmp_path, monkeypatch):
    """Nothing is sent here."""
    theirs = "https://theirs.invalid"
    assert bt.OTel(endpoint=theirs).needs_trust(tmp_path) is None
    assert "client_certificate" in bt.OTel(client_certificate=tls.key).needs_trust(tmp_path / "run")
    with monkeypatch.context() as patch:
        patch.setenv("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", str(tls.certificate))
        assert "CLIENT_CERTIFICATE" in bt.OTel(endpoint=theirs).needs_trust(tmp_path)

    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"mine.invalid:4318?k={SECRET}")
    assert "OTLP_ENDPOINT" in bt.OTel(insecure=True).needs_trust(tmp_path)

    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "mine.invalid:4318")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_LOGS_HEADERS", f"x-key={SECRET}")
    assert bt.OTel().needs_trust(tmp_path) is None
    for options in (
        {"insecure": True},
        {"certificate": tls.authority},
        {"endpoint": "https://mine.invalid:4318/their-tenant"},
        {"endpoint": theirs, "logs": False},
        {"endpoint": theirs, "protocol": "console"},
        {"endpoint": theirs, "headers": {"dropped": "when stored"}},
    ):
        assert "LOGS_HEADERS" in bt.OTel(**options).needs_trust(tmp_path)


@pytest.mark.parametrize("kind", [HttpServer, GrpcServer])
def test_mutual_tls(kind, tls, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_CLIENT_KEY", str(tls.key))
    with kind(tls=tls) as server:
        files = {"certificate": tls.authority, "client_certificate": tls.certificate}
        address = server.endpoint.removeprefix("https://")
        assert_complete(server, whole_run(otel(server, endpoint=address, **files)))
        assert otel(server, client_certificate=tls.certificate).diagnose() != []


def test_a_server_that_is_not_trusted_gets_nothing(tls, caplog):
    with HttpServer(tls=tls) as server:
        whole_run(otel(server, client_certificate=tls.certificate, client_key=tls.key))
    assert server.seen == []
    assert "set certificate" in notices(caplog)[0]
    assert "burn-telemetry sync" in notices(caplog)[-1]
