"""Exporting into a folder harms nothing that an export did not write."""

import hashlib
import itertools
import os
import shutil
from contextlib import suppress
from pathlib import Path

import pytest

from mamdeploy.errors import OutputError
from mamdeploy.folders import staged_folder
from mamdeploy.manifest import Entry, Manifest

OLD = {"README.md": "old", "src/old.c": "old", "src/net.h": "old", "gone/deep/file": "old", "same": "same"}
NEW = {"README.md": "new", "src/new.c": "new", "src/net.h": "new", "added/file": "new", "same": "same"}


def fill(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def claim(folder, files):
    hashes = {name: hashlib.sha256(text.encode()).hexdigest() for name, text in files.items()}
    Manifest("net", "host", Entry("net_run", [], [], 8, []), None, hashes).write(folder)


def export(folder, files, sources=()):
    with staged_folder(folder, sources) as draft:
        fill(draft, files)
        claim(draft, files)


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.is_file() and path.read_text() for path in folder.rglob("*")}


@pytest.fixture
def out(tmp_path):
    export(tmp_path / "out", OLD)
    return tmp_path / "out"


@pytest.fixture
def fresh(tmp_path):
    export(tmp_path / "fresh", NEW)
    return contents(tmp_path / "fresh")


def test_our_files_are_replaced_and_others_stay(out, fresh, monkeypatch):
    mine = {"notes.txt": "mine", "src/main.c": "mine", "src/old.c": "edited, but not in the way"}
    fill(out, mine)
    unchanged = (out / "same").stat().st_ino
    monkeypatch.chdir(out)
    export(Path(), NEW)
    assert contents(Path()) == fresh | mine
    assert (out / "same").stat().st_ino == unchanged


@pytest.mark.parametrize(
    ("files", "named"),
    [
        ({"README.md": "edited"}, "README.md"),
        ({"src/new.c": "mine"}, "src/new.c"),
        ({"added": "a file where a folder goes"}, "added"),
        ({"src/new.c/file": "a folder where a file goes"}, "src/new.c"),
        ({"mamdeploy.json": "[]"}, "mamdeploy.json"),
        ({".mamdeploy-moving.json": "[1]"}, "moving.json"),
    ],
)
def test_a_file_in_the_way_is_named_and_nothing_changes(out, files, named):
    fill(out, files)
    before = contents(out)
    with pytest.raises(OutputError, match=f"{named} is "):
        export(out, NEW)
    assert contents(out) == before


def test_an_input_is_neither_deleted_nor_replaced(out):
    with pytest.raises(OutputError, match=r"README\.md"):
        export(out, NEW, [out / "README.md"])
    export(out, NEW, [out / "src/old.c"])
    assert (out / "src/old.c").read_text() == "old"


@pytest.mark.parametrize("link", ["added", "src/new.c"])
def test_nothing_is_written_through_a_link(out, tmp_path, link):
    (tmp_path / "elsewhere").mkdir()
    (out / link).symlink_to(tmp_path / "elsewhere" if link == "added" else tmp_path / "elsewhere/missing")
    with pytest.raises(OutputError, match=link):
        export(out, NEW)
    assert contents(tmp_path / "elsewhere") == {}


def test_a_manifest_cannot_claim_files_outside(out, tmp_path):
    fill(tmp_path, {"elsewhere/file": "precious"})
    (out / "folder").symlink_to(tmp_path / "elsewhere")
    (out / "link").symlink_to(tmp_path / "elsewhere/file")
    os.mkfifo(out / "pipe")
    names = [
        "../elsewhere/file",
        str(tmp_path / "elsewhere/file"),
        "folder/file",
        "link",
        "pipe",
        "",
        "a\0",
        "a" * 9999,
    ]
    claim(out, OLD | dict.fromkeys(names, "precious"))
    export(out, NEW)
    assert (out / "link").read_text() == (out / "folder/file").read_text() == "precious"


def test_a_failed_export_leaves_no_trace(out, tmp_path):
    before = contents(tmp_path)
    for folder in (out, tmp_path / "new"):
        with pytest.raises(ZeroDivisionError), staged_folder(folder) as draft:
            fill(draft, NEW)
            raise ZeroDivisionError
    assert contents(tmp_path) == before


@pytest.mark.parametrize(("name", "reason"), [("README.md", "not a folder"), ("missing/out", "no folder")])
def test_a_path_that_cannot_be_a_folder_is_refused(out, name, reason):
    with pytest.raises(OutputError, match=reason):
        export(out / name, NEW)


@pytest.mark.parametrize("moved", [False, True])
def test_ctrl_c_or_a_kill_at_any_move(out, fresh, tmp_path, monkeypatch, moved):
    """A copy of the folder at that moment is what a kill would leave."""
    before, replace = contents(out), Path.replace
    for failing in itertools.count():
        moves, killed = itertools.count(), tmp_path / f"killed{failing}"

        def interrupted(source, destination, moves=moves, failing=failing, killed=killed):
            if next(moves) != failing:
                return replace(source, destination)
            if moved:
                replace(source, destination)
            shutil.copytree(out, killed, ignore=lambda *_: [path.name for path in out.glob(".*") if path.is_dir()])
            raise KeyboardInterrupt

        with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
            patch.setattr(Path, "replace", interrupted)
            export(out, NEW)
            break
        assert contents(out) == before
        assert not {"old", "new"} <= set(contents(killed).values())
        export(killed, NEW)
        assert set(filter(all, contents(killed).items())) == set(filter(all, fresh.items()))
    assert failing > len(NEW)
