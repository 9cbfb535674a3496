import errno
import gzip
import subprocess
import sys
import types
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import burn_telemetry as bt
from burn_telemetry._capture.redact import Redactor
from burn_telemetry._journal import code
from burn_telemetry._journal.layout import RunFolder

LINES = st.lists(st.sampled_from([b"a\n", b"b\r\n", b"\n", b"c", b"\r", b"\xff\0\n"])).map(b"".join)


def git(*words, cwd="repo"):
    who = ["-c", "user.name=t", "-c", "user.email=t@example.org", "-c", "commit.gpgsign=false"]
    done = subprocess.run(["git", *who, *words], cwd=cwd, capture_output=True, check=True)
    return done.stdout.decode().strip()


def write(files, root="repo"):
    for name, text in files.items():
        Path(root, name).parent.mkdir(parents=True, exist_ok=True)
        Path(root, name).write_text(text)


def commit(files, root="repo"):
    write(files, root)
    for words in (["init"], ["add", "-A"], ["commit", "-m", "work"]):
        git(*words, cwd=root)
    return git("rev-parse", "HEAD", cwd=root)


def save(mode="changes"):
    code._snapshot.cache_clear()
    folder = RunFolder(Path("run").absolute())
    folder.journal.mkdir(parents=True, exist_ok=True)
    state = {"commit": git("rev-parse", "HEAD"), "dirty": None}
    facts = code.save_code(folder, mode, Redactor(), str(Path("repo").absolute()), state)
    return facts, {file.path: file for file in code.read_code(folder, facts)}


@given(LINES, LINES)
def test_any_content_comes_back_from_its_pieces(content, committed):
    pieces = code._pieces(content, committed)
    assert code.SavedFile("f", True, "d", pieces).content(committed) == content


def test_a_clean_tree_or_none_stores_nothing():
    commit({"a.py": "1\n"})
    assert set(save()[0]) == {"root", "cwd"}
    write({"a.py": "2\n"})
    assert save("none") == ({}, {})
    assert list(Path("run/journal").iterdir()) == []


def test_untracked_sources_are_named_and_stored_only_on_request():
    commit({"a.py": "1\n", ".gitignore": "ignored.py\n"})
    others = ["ignored.py", "data.csv", "out/0/.hydra/config.yaml", "out/0/scores.json"]
    write(dict.fromkeys(["new/b.py", *others], "x = 1\n"))
    facts, files = save()
    assert [(path, file.pieces) for path, file in files.items()] == [("new/b.py", [])]
    assert "changes" not in facts
    assert save("all")[1]["new/b.py"].content(b"") == b"x = 1\n"


def test_an_untracked_module_has_a_digest_once_it_is_imported(monkeypatch):
    commit({"a.py": "1\n"})
    monkeypatch.setitem(sys.modules, "mine", module := types.ModuleType("mine"))
    module.__file__ = str(Path("repo/mine.py").absolute())
    digests = set()
    for text in ("1", "2", "1"):
        write({"mine.py": text})
        digests.add(*save()[0]["imported"])
    assert len(digests) == 2


def test_an_imported_module_is_stored_also_if_it_is_imported_later(monkeypatch):
    commit({"a.py": "1\n"})
    write({"early.py": "E = 1\n", "late.py": 'password = "abc"\n', "never.py": "N = 1\n"})
    monkeypatch.syspath_prepend(Path("repo").absolute())
    monkeypatch.setattr("burn_telemetry._process.provenance.app_folder", lambda: sys.path[0])
    try:
        __import__("early")
        with bt.Run(dir="run"):
            __import__("late")
    finally:
        del sys.modules["early"], sys.modules["late"]
    files = code.read_code(RunFolder(Path("run")), bt.load("run").environment["code"])
    assert {file.path: file.left_out is None and file.content(b"") for file in files} == {
        "early.py": b"E = 1\n",
        "late.py": b'password = "***"\n',
        "never.py": False,
    }


def test_a_disk_that_fails_as_late_imports_are_looked_for_does_not_reach_the_app(monkeypatch):
    def failing(*_):
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(code, "read_code", failing)
    with bt.Run(dir="run") as run:
        run.log({"loss": 1.0})
    assert bt.load("run").status == "finished"


def test_a_committed_line_says_what_a_new_one_holds():
    old = "é: 1\r\nwandb:\n  project: p\nlr: 1\n"
    commit({"a.yaml": old})
    write({"a.yaml": "new: é\n" + old.replace("lr", "  key: mine\nlr")})
    stored = save()[1]["a.yaml"].content(old.encode()).decode()
    assert stored == "new: é\n" + old.replace("lr", "  key: ***\nlr")


def test_secrets_stay_out_and_committed_lines_stay_as_they_are():
    old = 'password = "committed-1"\n'
    commit({"a.py": old, ".env": "A=1\n"})
    write({"a.py": f'{old}api_key = "hunter2hunter2"\n', ".env": "A=opensesame\n"})
    _, files = save("all")
    (stored,) = (gzip.decompress(path.read_bytes()) for path in Path("run/journal").iterdir())
    assert not [word for word in (b"hunter2", b"opensesame", b"committed-1") if word in stored]
    assert files["a.py"].content(old.encode()).decode() == f'{old}api_key = "***"\n'
    assert (files["a.py"].redacted, "secrets" in files[".env"].left_out) == (True, True)


def test_its_size_is_bounded_and_small_files_go_first(monkeypatch):
    monkeypatch.setattr(code, "_MOST_STORED", 100)
    monkeypatch.setattr(code, "_LARGEST_FILE", 10_000)
    long = "".join(f"{n}\n" for n in range(1000))
    commit({"big": "", "huge": "", "long": long, "small": ""})
    write({"big": "x" * 99, "huge": "x" * 10_001, "long": f"{long}end\n", "small": "x" * 10})
    left_out = {path: file.left_out for path, file in save()[1].items() if file.left_out}
    assert left_out == {"big": "it is too large", "huge": "it is too large"}


def test_a_damaged_file_is_said_to_be():
    commit({"a.py": "1\n"})
    write({"a.py": "2\n"})
    facts, _ = save()
    Path("run/journal", facts["file"]).write_bytes(b"\x1f\x8b")
    with pytest.raises(ValueError, match="missing or damaged"):
        code.read_code(RunFolder(Path("run")), facts)
