import json
import mmap
import os
import shutil
import time
from types import SimpleNamespace

import psutil
import pytest
from huggingface_hub import constants

from counterfoil.ledger.canonical import encode
from counterfoil.ledger.errors import InvalidInput
from counterfoil.pipeline import digests
from counterfoil.pipeline.checkpoints import resolve

COMMIT = "ab" * 20
FILES = {
    "config.json": "{}",
    "generation_config.json": "{}",
    "model.safetensors": "weights",
    "tokenizer.json": "{}",
    "chat_template.jinja": "template",
}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(digests, "user_cache_path", lambda name: tmp_path / "cache")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    (path := tmp_path / "my-model").mkdir()
    for name, text in FILES.items():
        (path / name).write_text(text)
    return path


@pytest.fixture
def hashed(monkeypatch):
    names, file_digest = [], digests.file_digest
    monkeypatch.setattr(digests, "file_digest", lambda path: names.append(path.name) or file_digest(path))
    return names


def record(name):
    return resolve(str(name)).record()


def test_a_folder_is_known_by_its_base_name_wherever_it_is(folder, monkeypatch):
    model = record(folder)
    assert (model.name, model.revision) == ("my-model", "")
    assert str(folder.parent).encode() not in encode(model)
    monkeypatch.chdir(shutil.copytree(folder, folder.parent / "elsewhere" / "my-model"))
    assert record(".") == model


@pytest.mark.parametrize(
    ("file", "fields"),
    [
        ("model.safetensors", {"weights"}),
        ("config.json", {"weights"}),
        ("generation_config.json", {"weights"}),
        ("tokenizer.json", {"tokenizer"}),
        ("chat_template.jinja", {"template"}),
        ("README.md", set()),
    ],
)
def test_each_file_changes_its_own_digest(folder, file, fields):
    before = record(folder)
    (folder / file).write_text('{"changed": 1}')
    after = record(folder)
    assert {name for name in before.__struct_fields__ if getattr(before, name) != getattr(after, name)} == fields


def test_a_template_has_one_digest_in_either_file(folder):
    apart = record(folder).template
    (folder / "chat_template.jinja").unlink()
    assert record(folder).template is None
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": "template"}))
    assert record(folder).template == apart


def test_weights_are_hashed_once_and_again_after_an_edit_that_keeps_size_and_time(folder, hashed, monkeypatch):
    monkeypatch.setattr(digests, "_CLOCK_TICK_NS", 0)
    before = record(folder)
    assert record(folder) == before
    assert hashed.count("model.safetensors") == 1
    weights = folder / "model.safetensors"
    status = weights.stat()
    time.sleep(0.02)
    weights.write_text("WEIGHTS")
    os.utime(weights, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert record(folder).weights != before.weights


def test_an_edit_through_a_memory_map_that_stayed_open_is_seen(folder, monkeypatch):
    if any(folder.is_relative_to(one.mountpoint) for one in psutil.disk_partitions(all=True) if one.fstype == "tmpfs"):
        pytest.skip("tmpfs never saves a page, so it does not note a second write to one")
    monkeypatch.setattr(digests, "_CLOCK_TICK_NS", 0)
    weights, unsampled = folder / "model.safetensors", 5000
    weights.write_bytes(bytes(2**20))
    with weights.open("r+b") as stream, mmap.mmap(stream.fileno(), 0) as mapped:
        mapped[unsampled] = 1
        before = record(folder)
        time.sleep(0.02)
        mapped[unsampled] = 2
        assert record(folder).weights != before.weights


def test_other_weights_are_seen_where_times_and_inodes_are_made_up(folder, hashed, monkeypatch):
    made_up = SimpleNamespace(st_ctime_ns=0, st_mtime_ns=0, st_size=7, st_ino=1, st_dev=1)
    monkeypatch.setattr(digests, "os", SimpleNamespace(fstat=lambda _: made_up))
    before = record(folder)
    assert (record(folder), hashed.count("model.safetensors")) == (before, 1)
    (folder / "model.safetensors").write_text("WEIGHTS")
    assert record(folder).weights != before.weights


def test_a_link_that_is_pointed_at_other_weights_is_followed(folder, monkeypatch):
    monkeypatch.setattr(digests, "_CLOCK_TICK_NS", 0)
    link, found = folder / "model.safetensors", set()
    for name in ("one", "two"):
        (folder.parent / name).write_text(name)
        link.unlink()
        link.symlink_to(folder.parent / name)
        found.add(record(folder).weights)
    assert len(found) == 2


def test_a_file_that_changes_while_it_is_hashed_is_not_remembered(folder, monkeypatch):
    monkeypatch.setattr(digests, "_CLOCK_TICK_NS", 0)
    monkeypatch.setattr(digests, "file_digest", lambda path: path.write_text("changed") and "0" * 64)
    record(folder)
    assert not (folder.parent / "cache").exists()


def test_a_file_just_written_is_not_remembered(folder, hashed, monkeypatch):
    monkeypatch.setattr(digests, "_CLOCK_TICK_NS", 10**12)
    assert record(folder) == record(folder)
    assert hashed.count("model.safetensors") == 2


def test_a_damaged_or_unwritable_cache_changes_nothing(folder, monkeypatch):
    monkeypatch.setattr(digests, "_CLOCK_TICK_NS", 0)
    model, cache = record(folder), folder.parent / "cache"
    (note,) = (cache / "digests").iterdir()
    note.write_text(note.read_text()[:9])
    assert record(folder) == model
    shutil.rmtree(cache)
    cache.write_text("not a folder")
    assert record(folder) == model


def test_every_shard_is_needed_and_hashed(folder):
    (folder / "model.safetensors").rename(folder / "model-1.safetensors")
    index = {"weight_map": {"a": "model-1.safetensors", "b": "model-2.safetensors"}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    with pytest.raises(InvalidInput, match=r"no model-2\.safetensors"):
        record(folder)
    (folder / "model-2.safetensors").write_text("one")
    before = record(folder)
    (folder / "model-2.safetensors").write_text("other")
    assert record(folder).weights != before.weights


def test_a_downloaded_model_resolves_offline(folder):
    repository = folder.parent / "hub" / "models--org--tiny"
    shutil.copytree(folder, repository / "snapshots" / COMMIT)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(COMMIT)
    model = record("org/tiny")
    assert (model.name, model.revision, model.weights) == ("org/tiny", COMMIT, record(folder).weights)
    assert record("org/tiny@main") == record(f"org/tiny@{COMMIT}") == model


@pytest.mark.parametrize("name", ["org/absent", "org/absent@v2", "./no/such/folder", "", "two words"])
def test_an_unknown_model_is_a_clear_error(folder, name):
    with pytest.raises(InvalidInput, match="is not a folder here"):
        resolve(name)
