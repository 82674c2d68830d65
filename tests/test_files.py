import os

import pytest

from tmpatch.files import atomic_write


def test_failure_keeps_the_old_file_and_leaves_nothing(tmp_path):
    (tmp_path / "out").write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_write(tmp_path / "out") as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"out": "old"}


def test_links_and_permissions_survive(tmp_path):
    (tmp_path / "real").touch(mode=0o600)
    (tmp_path / "link").symlink_to("real")
    with atomic_write(tmp_path / "link") as file:
        file.write(b"new")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "real").read_text() == "new"
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o600


def test_a_pipe_is_written_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    with atomic_write(tmp_path / "pipe") as file:
        file.write(b"data")
    assert os.read(reader, 10) == b"data"
    os.close(reader)


def test_errors_name_the_users_path(tmp_path):
    with pytest.raises(FileNotFoundError, match="missing/out"), atomic_write(tmp_path / "missing/out"):
        pass
