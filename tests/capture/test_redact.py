import json
import os
import re
import string
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import burn_telemetry as bt
from burn_telemetry._capture.redact import Redactor, without
from burn_telemetry._model.records import Problem
from tests.probes import python

S = "s3cr3t-Zq81xv"

SECRET_KEYS = """
    password db_password PGPASSWORD dbPassword passwd ssh_passphrase password2 db_pass MYSQL_PWD
    api_key apiKey APIKey API-KEY apikey x-api-key api_keys WANDB_API_KEY OPENAI_API_KEY_PROD
    wandb.key wandb/key db.pass secret client_secret clientSecret AWS_SECRET_ACCESS_KEY
    aws_access_key_id secret_key_base private_key token hf_token HF_TOKEN HFToken hub_token
    accesstoken use_auth_token github_pat Authorization auth credentials cookie sentry_dsn
    OTEL_EXPORTER_OTLP_HEADERS OTEL_EXPORTER_OTLP_METRICS_HEADERS model.encoder.api_key
    db.pwd mongo.pw tokens.hf keys.openai
"""
INNOCENT_KEYS = """
    max_tokens max_new_tokens tokenizer tokenizer_name pad_token eos_token pad_token_id token_dim
    image_token class_token time_to_first_token ms_per_token tokens tokens_per_second token_dropout
    num_key_value_heads key keys key_dim sort_key primary_key cache_key label_key keyword monkey
    data.key author authors forward_pass bypass passes pass_at_1 PWD OLDPWD SSH_AUTH_SOCK XAUTHORITY
    api_key_file password_env token_path secret_name secretary header attention_heads
    TOKENIZERS_PARALLELISM token/accuracy shared_key
"""


@pytest.mark.parametrize("key", SECRET_KEYS.split())
def test_keys_of_credentials(key):
    assert Redactor().is_secret(key, S)
    assert Redactor().config({key: S}) == {key: "***"}
    assert Redactor().command([f"+{key}={S}"]) == [f"+{key}=***"]


@pytest.mark.parametrize("key", INNOCENT_KEYS.split())
def test_keys_that_only_resemble_them(key):
    assert not Redactor().is_secret(key, S)
    assert Redactor().config({key: S}) == {key: S}


@pytest.mark.parametrize(
    "config",
    [
        {"route_token": "<route>", "gist_token": "[GIST]", "decoder_token": 50256, "token": 0.5},
        {"password": None, "api_key": "", "use_auth_token": True, "secret": "???", "headers": {}},
        {"loss": {"secret": 0.75, "lambda_secret": 1e-3}, "tokens": {"hf": "bert-base-uncased"}},
        {"env": [{"name": "NCCL_DEBUG", "value": "INFO"}, {"name": "pad_token", "value": "PAD"}]},
        {"table": {"headers": ["name", "score"]}},
        {"api_key": "${oc.env:MY_KEY}"},
        {"seed": 123456, "lr": 1e-3, "big": 2**80, "args": ["--tokenizer", "bert-base2"]},
    ],
)
def test_values_that_give_nothing_away_stay(config):
    assert Redactor().config(config) == config


def test_all_below_a_secret_key_is_hidden_but_common_words_are_not_hunted():
    redactor = Redactor()
    headers = {"x-team": "vision", "accept": "application/json", "x-id": f"Bearer {S}"}
    hidden = redactor.config({"first": f"copy of {S}", "headers": headers, "task": "vision"})
    assert hidden == {
        "first": "copy of ***",
        "headers": dict.fromkeys(headers, "***"),
        "task": "vision",
    }
    assert redactor.text("sent application/json") == "sent application/json"


def test_a_pods_variable_is_judged_by_its_name():
    config = {"env": [{"name": "DB_PASSWORD", "value": S}]}
    assert Redactor().config(config) == {"env": [{"name": "DB_PASSWORD", "value": "***"}]}


def test_a_numeric_secret_leaves_other_numbers_alone():
    redactor = Redactor()
    config = {"password": 12345678, "copy": 12345678, "steps": 123456789}
    assert redactor.config(config) == {"password": "***", "copy": "***", "steps": 123456789}
    assert redactor.text("12345678 at 0.12345678, 123456789") == "*** at 0.12345678, 123456789"


def test_logged_values_are_hidden_by_their_name_or_column():
    logged = Redactor().logged
    assert logged("service/api_key", bt.Text("abc")) == "***"
    assert logged("token", bt.Text("<eos>")) == "<eos>"
    table = bt.Table((("the", "abc", f"password={S}", 1),), ("token", "api_key", "note", "n"))
    assert logged("calls", table).rows == (("the", "***", "password=***", 1),)


def test_globs_add_keys():
    redactor = Redactor(["db.pin", "*_SALT"])
    config = {"db": {"pin": 42, "port": 5}, "pin": 1, "hash": {"my_salt": "x"}}
    expected = {"db": {"pin": "***", "port": 5}, "pin": 1, "hash": {"my_salt": "***"}}
    assert redactor.config(config) == expected
    assert redactor.command(["db={pin:42,port:5}"]) == ["db={pin:***,port:5}"]


@pytest.mark.parametrize(
    ("line", "hidden"),
    [
        ("--api-key SECRET --lr 0.1", "--api-key *** --lr 0.1"),
        ("--note SECRET --hf_token=SECRET", "--note *** --hf_token=***"),
        ("--token --lr 0.1", None),
        ("--use-auth-token data --auth lr=0.1", None),
        ("--max-tokens 512 --tokenizer gpt2 pad_token=x", None),
        ("++logger.otel.headers.x-team=abc", "++logger.otel.headers.x-team=***"),
        ("logger.otel.headers={a:b}", "logger.otel.headers=***"),
        ("db={user:me,password:abc,port:1}", "db={user:me,password:***,port:1}"),
        ("db={password:'a,b}c',port:1}", "db={password:'***',port:1}"),
        ("x={otel:{headers:{a:'}',b:c},timeout:3}}", "x={otel:{headers:***,timeout:3}}"),
        ("x=[{hf_token:abc},{max_tokens:9}]", "x=[{hf_token:***},{max_tokens:9}]"),
        ("pooling_token=cls,mean trigger_token=[sks,ohwx] storage_key=obs num_headers=8", None),
        ("token=cls,SECRET token=[a,SECRET] x={token:SECRET}", "token=*** token=*** x={token:***}"),
        ("api_key=${oc.env:KEY} db={password:${oc.env:PW}}", None),
        ("api_key=${oc.env:KEY,SECRET}", "api_key=***"),
        ("url=redis://:abc@host:6379/0", "url=redis://:***@host:6379/0"),
    ],
)
def test_command_lines(line, hidden):
    assert Redactor().command(line.replace("SECRET", S).split()) == (hidden or line).split()


@pytest.mark.parametrize(
    "text",
    [
        "postgresql://me:SECRET@db:5432/x",
        "https://me:a@SECRET@host/x",
        "s3://id:a/SECRET#b@bucket",
        "git+https://SECRET@github.com/a/b.git",
        "https://SECRETSECRET:x-oauth-basic@github.com/a",
        "https://host/x?a=1&access_token=SECRET&b=2",
        "https://host/x?key=SECRET",
        "https://host/x?X-Amz-Signature=SECRET",
        "Authorization: Bearer SECRET",
        "authorization=Basic%20SECRET",
        "curl -H 'X-Api-Key: SECRET' host",
        "sent with Bearer SECRET.",
        "failed for {'user': 'me', 'password': 'SECRET'}",
        '{"note": "{\\"api_key\\": \\"SECRET\\"}"}',
        "password=SECRET{x}",
        '    login(user, token="SECRET")',
        "host=db password=SECRET port=1",
        "export WANDB_API_KEY=SECRET",
        "aws configure set aws_secret_access_key SECRET/SECRET",
        "echo machine api.wandb.ai login user password SECRETSECRET >> ~/.netrc",
        "-----BEGIN RSA PRIVATE KEY-----\nabc\nSECRET\n-----END RSA PRIVATE KEY-----",
        "bad hf_SECRETSECRETSECRET",
        "bad sk-proj-SECRETSECRETSECRET",
    ],
)
def test_secrets_that_show_by_their_form(text):
    hidden = Redactor().text(text.replace("SECRET", "s3cr3tZq81xv"))
    assert "s3cr3t" not in hidden
    assert hidden.startswith(text[:3].removeprefix("---")), "the rest is kept"


@pytest.mark.parametrize(
    "text",
    [
        "The secret: patience. Password: required. A bearer of bad news.",
        "max_tokens=512 tokenizer=gpt2-xl pad_token='<pad>' key=layer1 token=5 token: hello",
        "token = tokens[0]; api_key = load_key(path2); login(password=password, token=cfg.hf1)",
        "{'token': 'hello', 'logprob': -0.5}",
        "ssh://git@github.com/a/b.git and git@github.com:a/b.git",
        "http://localhost:8080/@me http://[::1]:80/a@b hf://datasets/a/b@main",
        "abfss://training-data-container-01@account.dfs.core.windows.net/x",
        "docker://ubuntu:22.04@sha256:abcdef",
        '{"url":"http://host:80","mail":"a@b.c"}',
        "sk-learn-model-with-a-rather-long-name-0001 0.123456789 1e-08",
        "the password reset_flow_for_the_second_user; token 0540a43971f4a8a16693a9de9de73c10",
        "commit 0540a43971f4a8a16693a9de9de73c1072020769",
    ],
)
def test_innocent_text_is_untouched(text):
    assert Redactor().text(text) == text


def test_the_environment_teaches_secrets(monkeypatch):
    monkeypatch.setenv("MY_SERVICE_TOKEN", "first-one")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "authorization=Bearer%20second,team=vision")
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "enabled")
    monkeypatch.setenv("SOME_AUTH", "enabled")
    assert Redactor().text("first-one second vision enabled") == "*** *** vision enabled"


def test_a_variable_that_is_set_later_is_learned(monkeypatch):
    with pytest.raises(ValueError, match="refused"), bt.Run([bt.Jsonl()], dir="run"):  # noqa: PT012
        monkeypatch.setenv("LATE_API_KEY", "set-after-opening")
        raise ValueError("refused " + os.environ["LATE_API_KEY"])
    assert bt.load("run").attempts[0].error.rstrip().endswith("refused ***")
    assert "set-after-opening" not in Path("run/metrics.jsonl").read_text()


@pytest.mark.parametrize("name", ["JUPYTER_TOKEN", "JUPYTER_PASSWORD"])
def test_the_stock_password_of_a_container_is_not_hunted(name, monkeypatch):
    monkeypatch.setenv(name, "pytorch")
    assert Redactor().config({"framework": "pytorch"}) == {"framework": "pytorch"}


def test_a_models_tokens_are_logged_as_they_are():
    with bt.Run(dir="run") as run:
        run.log({"sample/token": "hello", "debug/token": S})
    assert bt.load("run").last == {"sample/token": "hello", "debug/token": "***"}


@pytest.mark.parametrize(
    "text",
    [
        "no row for patient_id=P17",
        "no row for {'patient_id': 17}",
        "load --patient-id P17 --lr 0.1",
        'patient_id = "P17"',
        "patient_id: P17",
    ],
)
def test_a_rule_holds_in_text(text):
    assert Redactor(["mrn", "patient_id"]).text(text) == re.sub("P?17", "***", text)


def test_the_rules_of_a_site_hold_without_hydra_and_for_numbers(monkeypatch):
    Path("site.yaml").write_text("telemetry:\n  redact: mrn, patient_id\n")
    monkeypatch.setenv("BURN_TELEMETRY_DEFAULTS", "site.yaml")
    monkeypatch.setenv("PWD", os.getcwd())
    os.mkdir("elsewhere")
    os.chdir("elsewhere")
    with bt.Run(dir="run", config={"patient_id": "P1", "lr": 1}) as run:
        run.log({"errors": [{"mrn": 881, "loss": 2.0}]})
    history = bt.load("run")
    assert history.config == {"patient_id": "***", "lr": 1}
    assert [list(row) for row in history.last["errors"].rows] == [["***", 2.0]]
    Path("../site.yaml").write_text("redact: [mrn]\n")
    with pytest.raises(bt.ConfigError, match=r"site\.yaml.*not 'redact'"):
        bt.Run(dir="other")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.py", 'os.environ["DB_PASSWORD"] = "HIDE"\nos.environ.setdefault("HF_TOKEN", "HIDE")'),
        ("a.py", 'key = os.getenv("API_KEY", "HIDE")\ndef f(password: str = "HIDE", n: int = 1):'),
        ("a.py", 'parser.add_argument("--api-key", type=str, default="HIDE")'),
        ("a.py", 'class A:\n    password: str\n    columns = ["password", "email"]'),
        ("a.yaml", "db:\n  user: me\n  db_password: HIDE  # mine\n  pooling_token: cls\nlr: 1"),
        ("a.yaml", "wandb:\r\n  key: HIDE\r\ndata:\r\n  key: image\r\n"),
        ("a.yaml", "credentials:\n  - HIDE\n  - HIDE\nnext: {password: HIDE, port: 1}"),
        ("a.yaml", "private_key: |\n  HIDE\n  HIDE\napi_key: ${oc.env:KEY}\n# password: HIDE"),
        ("a.yaml", "env:\n- name: HF_TOKEN\n  value: HIDE\n- name: MODE\n  value: fast"),
        ("a.ini", "[db]\npassword = HIDE\nuser = me"),
        ("run.sh", 'export DB_PASSWORD=HIDE\nexport HF_TOKEN="$(cat t)"\nserve --api-key $KEY'),
        ("run.sh", "mysql -u me -pHIDE db\nsshpass -p HIDE ssh\ncurl -u me:HIDE a\nmkdir -p out"),
    ],
)
def test_secrets_in_files(name, text):
    written = text.replace("HIDE", "correct-horse")
    assert without(written, Redactor().secrets_in_file(name, written)) == text.replace(
        "HIDE", "***"
    )


def test_every_event_passes_the_redactor():
    with bt.Run(dir="run", config={"password": S}) as run:
        run._recorder.write(Problem(0.0, f"refused {S}"))
    assert bt.load("run").problems == ["refused ***"]


def test_secrets_that_overlap_leave_no_end_showing():
    redactor = Redactor()
    redactor.learn(["abc-123-def", "123-def-456"])
    assert redactor.text("<abc-123-def-456>") == "<***>"


@pytest.mark.slow
@pytest.mark.parametrize(
    "unit",
    [
        "--token ",
        "login --a ",
        "curl -u ",
        "'--key' ",
        "://a:",
        "a://a:/",
        "token",
        "token=",
        "sk-",
        "eyJaaaaaaaa.",
        "key.",
        "auth:{",
    ],
)
def test_long_input_does_not_take_quadratic_time(unit):
    """At this length a quadratic search would run past the suite's time limit."""
    text = unit * (1_000_000 // len(unit)) + f" @ password={S}"
    assert S not in Redactor().command([f"a={{{text}"])[0]


_RANDOM = st.text(string.printable.strip() + "é", max_size=12).map(lambda s: f"Q7{s}Z9xx")
_WORDS = st.sampled_from([("api", "key"), ("db", "password"), ("hf", "token"), ("my", "secret")])
_STYLES = st.sampled_from(
    [
        "_".join,
        "-".join,
        lambda words: "_".join(words).upper(),
        lambda words: words[0] + words[1].title(),
        lambda words: "".join(map(str.title, words)),
    ]
)


@given(_RANDOM, _WORDS, _STYLES, st.text(max_size=20))
def test_a_secret_is_hidden_wherever_it_turns_up(secret, words, style, around):
    redactor = Redactor()
    config = {"a": [around + secret + around], "b": {style(words): secret}, "c": {secret: 1}}
    stored = [redactor.config(config), redactor.command([f"x={secret}"])]
    stored += map(redactor.text, [repr(KeyError(secret + '"')), json.dumps(secret)])
    assert "Z9xx" not in json.dumps(stored)


@given(
    st.text(st.sampled_from([*"ab1 :/@=?&'\"\\{}[],.%\n"])), st.sampled_from(["", "token", "://"])
)
def test_any_text_can_be_redacted_and_text_without_a_cue_is_kept(text, cue):
    redactor = Redactor()
    hidden = redactor.text(text + cue + text)
    assert "***" in hidden or hidden == text + cue + text
    assert len(redactor.command([f"a={{{cue}{text}", f"--{cue}", text])) == 3
    if "://" not in text:
        assert Redactor().text(text) == text


def test_no_file_of_a_run_holds_a_secret(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "leak-1")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "authorization=Bearer%20leak-2")
    done = python(
        """
        import pandas as pd
        leaks = [f"leak-{n}" for n in range(7)]
        config = {"db": {"password": leaks[3], "url": f"mysql://me:{leaks[4]}@host/db"}}
        config["max_tokens"] = "kept-1"
        text = " ".join(leaks[1:6])
        places = [bt.Console(config=True), bt.TensorBoard()]
        places += [bt.Jsonl(), bt.Jsonl(format="dllogger")]
        try:
            with bt.Run(places, "run", f"name-{leaks[3]}", config, tags=[leaks[1]]) as run:
                run.log_params({"service": {"apiKey": leaks[6]}, "copy": leaks[3]})
                run.log({"note": text, "table": pd.DataFrame({"a": [text]}), "api_key": leaks[0]})
                run.log({"image": bt.Image([[0, 1]], caption=text), "loss": 1.0})
                raise RuntimeError(f"refused {text} {leaks[6]}")
        except RuntimeError:
            pass
        """,
        "--access-key",
        "leak-5",
    )
    assert done.returncode == 0, done.stderr
    files = [path for path in (tmp_path / "run").rglob("*") if path.is_file()]
    texts = {str(path): path.read_bytes() for path in files}
    texts["the console"] = (done.stdout + done.stderr).encode()
    leaks = [f"leak-{n}".encode() for n in range(7)]
    assert [(name, leak) for name, text in texts.items() for leak in leaks if leak in text] == []
    assert sum(b"kept-1" in text for text in texts.values()) >= 5


def test_the_urls_of_alerts_are_secrets_whatever_their_form():
    url, other = "slack://T0/B0/abcdef", "json://host/path"
    from_config, from_command = Redactor(), Redactor()
    assert from_config.config({"alerts": {"urls": [url]}, "data": {"urls": [other]}}) == {
        "alerts": {"urls": ["***"]},
        "data": {"urls": [other]},
    }
    assert from_command.command([f"logger.alerts.urls=[{other}, '{url}']"]) == [
        "logger.alerts.urls=***"
    ]
    assert from_config.text(f"to {url}") == from_command.text(f"to {url}") == "to ***"
