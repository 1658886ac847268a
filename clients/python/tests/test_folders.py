"""A saved file stays in its folder, and replaces nothing."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from baton import File


@pytest.mark.parametrize(
    ("name", "place"),
    [
        ("report.pdf", "report.pdf"),
        ("charts/a.png", "charts/a.png"),
        ("../x", "x"),
        ("/charts/x", "charts/x"),
        (r"..\..\x", "x"),
        ("a/../../b", "a/b"),
        (".config/x", "_config/x"),
        ("é" * 128, "é" * 120),
        ("..", File(b"new").sha256),
        ("", File(b"new").sha256),
    ],
)
def test_a_name_stays_within_its_folder(tmp_path, name, place):
    folder = tmp_path / "deep/down/here"
    assert File(b"new", name=name).save(folder) == folder / place


def test_a_name_that_is_taken_gets_a_number(tmp_path):
    (tmp_path / "a.txt").write_bytes(b"old")
    assert File(b"new", name="a.txt").save(tmp_path).name == "a (2).txt"
    assert (tmp_path / "a.txt").read_bytes() == b"old"


def test_the_same_file_is_saved_once(tmp_path):
    file = File(b"new", name="a.txt")
    assert [file.save(tmp_path), file.save(tmp_path)] == [*tmp_path.iterdir()] * 2


def test_files_that_are_saved_together_all_stay(tmp_path):
    files = [File(bytes([number]), name="a") for number in range(20)]
    with ThreadPoolExecutor(20) as pool:
        paths = list(pool.map(lambda file: file.save(tmp_path), files))
    assert [path.read_bytes() for path in paths] == [file.read() for file in files]


@pytest.mark.parametrize(("name", "target"), [("link", "outside/new"), ("link/new", "outside")])
def test_a_link_is_not_followed(tmp_path, name, target):
    for folder in ("inside", "outside"):
        (tmp_path / folder).mkdir()
    (tmp_path / "inside/link").symlink_to(tmp_path / target)
    File(b"new", name=name).save(tmp_path / "inside")
    assert list((tmp_path / "outside").iterdir()) == []
