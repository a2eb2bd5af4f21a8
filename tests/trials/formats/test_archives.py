import io
import tarfile
import zipfile

import pytest

from trials.core.errors import InputError
from trials.formats import archives


def unpack(tmp_path, *members):
    """Each member is a name and its bytes, or a name, a tar type and a link's target."""
    with tarfile.open(tmp_path / "in.tar", "w") as archive:
        for name, *rest in members:
            info, content = tarfile.TarInfo(name), None
            if len(rest) == 2:
                info.type, info.linkname = rest
            else:
                info.size, content = len(rest[0]), io.BytesIO(rest[0])
            archive.addfile(info, content)
    archives.unpack(tmp_path / "in.tar", tmp_path / "out")


@pytest.mark.parametrize(
    "members",
    [
        [("../outside/file", b"x")],
        [("{outside}/file", b"x")],
        [("link", tarfile.SYMTYPE, "{outside}"), ("link/file", b"x")],
        [("link", tarfile.SYMTYPE, "{outside}"), ("link/inner", tarfile.SYMTYPE, "x")],
        [("link", tarfile.SYMTYPE, "{outside}/file"), ("link", b"x")],
        [("hard", tarfile.LNKTYPE, "/etc/passwd")],
        [("/".join("d" * 101), b"x")],
    ],
)
def test_nothing_is_written_or_read_outside_the_folder(tmp_path, members):
    outside = tmp_path / "outside"
    outside.mkdir()
    filled = [
        [part.format(outside=outside) if isinstance(part, str) else part for part in member] for member in members
    ]
    with pytest.raises(InputError):
        unpack(tmp_path, *filled)
    assert list(outside.iterdir()) == []


def test_links_within_the_archive_work(tmp_path):
    unpack(tmp_path, ("a/file", b"x"), ("soft", tarfile.SYMTYPE, "a/file"), ("hard", tarfile.LNKTYPE, "a/file"))
    assert [(tmp_path / "out" / name).read_bytes() for name in ("soft", "hard")] == [b"x", b"x"]


def test_a_zip_from_windows_or_macos_unpacks_plainly(tmp_path):
    with zipfile.ZipFile(tmp_path / "in.zip", "w") as archive:
        for name in ("task\\task.toml", "__MACOSX/task/._task.toml"):
            archive.writestr(name, "x")
    archives.unpack(tmp_path / "in.zip", tmp_path / "out")
    assert [path.name for path in sorted((tmp_path / "out").rglob("*"))] == ["task", "task.toml"]


def test_an_archive_past_a_limit_is_refused_before_it_is_written(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "MAX_BYTES", 1 << 20)
    with pytest.raises(InputError, match="more than 1 MB"):
        unpack(tmp_path, ("big", bytes(2 << 20)))
    assert not (tmp_path / "out/big").exists()


def test_a_cut_off_archive_is_named(tmp_path):
    unpack(tmp_path, ("file", bytes(range(256)) * 100))
    (tmp_path / "cut.tar").write_bytes((tmp_path / "in.tar").read_bytes()[:5000])
    with pytest.raises(InputError, match=r"cut\.tar could not be unpacked"):
        archives.unpack(tmp_path / "cut.tar", tmp_path / "other")


def test_a_zip_that_states_too_many_files_is_refused_before_its_index_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP_FILECOUNT_LIMIT", 2)  # so that a small zip ends as a large one does
    with zipfile.ZipFile(tmp_path / "in.zip", "w") as archive:
        archive.comment = b"a note"
        for name in "abcd":
            archive.writestr(name, "")
    monkeypatch.setattr(archives, "MAX_MEMBERS", 4)
    archives.unpack(tmp_path / "in.zip", tmp_path / "out")
    monkeypatch.setattr(archives, "MAX_MEMBERS", 3)
    monkeypatch.delattr(zipfile, "ZipFile")
    with pytest.raises(InputError, match="more than 3 files"):
        archives.unpack(tmp_path / "in.zip", tmp_path / "other")


@pytest.mark.parametrize("names", ["abcd", ["a", "b/c/d"]])
def test_nothing_is_written_of_an_archive_with_too_many_files_or_folders(tmp_path, monkeypatch, names):
    monkeypatch.setattr(archives, "MAX_MEMBERS", 3)
    with pytest.raises(InputError, match="more than 3 files"):
        unpack(tmp_path, *((name, b"") for name in names))
    assert not (tmp_path / "out").exists()


def test_a_name_that_a_mac_zipped_without_the_utf8_flag_is_kept(tmp_path):
    with zipfile.ZipFile(tmp_path / "in.zip", "w") as archive:
        archive.writestr("donn__es.csv", "x")
    (tmp_path / "in.zip").write_bytes((tmp_path / "in.zip").read_bytes().replace(b"n__e", "née".encode()))
    archives.unpack(tmp_path / "in.zip", tmp_path / "out")
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["données.csv"]
