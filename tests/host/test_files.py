import io
import sys

import pytest

from numafit.host.files import MAX_FILE_BYTES, read_documents, read_file
from numafit.model.errors import InputError


def pipe(monkeypatch, data):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))


def test_reads_a_folder_in_order_and_only_its_manifests(tmp_path):
    for name in ("b.yml", "a/z.json", "c.YAML", "notes.txt", ".git/x.yaml", "._b.yml"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f'{{"name": "{name}"}}')
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    assert [document["name"] for _, document in read_documents([str(tmp_path)])] == ["a/z.json", "b.yml", "c.YAML"]


def test_follows_the_links_of_a_mounted_configmap(tmp_path):
    (tmp_path / "..data/pods").mkdir(parents=True)
    (tmp_path / "..data/pods/a.yaml").write_text("kind: Pod")
    (tmp_path / "pods").symlink_to("..data/pods")
    assert list(read_documents([str(tmp_path)])) == [(f"{tmp_path}/pods/a.yaml, document 1", {"kind": "Pod"})]


def test_reads_standard_input_and_named_files_of_any_suffix(tmp_path, monkeypatch):
    pipe(monkeypatch, b"kind: Pod")
    (tmp_path / "tiers.conf").write_text("tiers: []")
    assert list(read_documents(["-", str(tmp_path / "tiers.conf")])) == [
        ("standard input, document 1", {"kind": "Pod"}),
        (f"{tmp_path}/tiers.conf, document 1", {"tiers": []}),
    ]


@pytest.mark.parametrize(("name", "message"), [("gone.yaml", "gone.yaml: cannot be read"), ("", "has no .yaml")])
def test_says_what_is_missing(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        list(read_documents([str(tmp_path / name)]))


def test_an_empty_file_is_an_error_alone_and_a_warning_among_others(tmp_path, caplog):
    (tmp_path / "a.yaml").write_text("\n")
    with pytest.raises(InputError, match=r"a\.yaml: is empty"):
        list(read_documents([str(tmp_path)]))
    (tmp_path / "b.yaml").write_text("kind: Pod")
    assert len(list(read_documents([str(tmp_path)]))) == 1
    assert caplog.messages == [f"{tmp_path}/a.yaml is empty, so it adds nothing"]


def test_refuses_a_file_past_the_limit(tmp_path):
    with (tmp_path / "big.yaml").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="larger than the limit of 256MiB"):
        read_file(tmp_path / "big.yaml")


def test_refuses_a_pipe_past_the_limit(monkeypatch):
    pipe(monkeypatch, b"x" * 1025)
    with pytest.raises(InputError, match="standard input: is larger than the limit of 1KiB"):
        read_file("-", limit=1024)
