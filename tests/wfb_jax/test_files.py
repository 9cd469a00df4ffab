import errno
import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from wfb_jax import files
from wfb_jax.errors import WfbError


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_a_link_and_the_mode_of_its_file_are_kept(tmp_path, mode):
    real, link = tmp_path / "elsewhere" / "blob", tmp_path / "link.csv"
    files.write_text(real, "old")
    real.chmod(mode)
    link.symlink_to(real)
    with files.write_atomically(link) as temporary_path:
        assert temporary_path.suffix == ".csv" and not temporary_path.stat().st_mode & 0o077
        temporary_path.write_text("new")
    assert link.is_symlink() and real.read_text() == "new"
    assert stat.S_IMODE(real.stat().st_mode) == mode


def test_a_new_file_of_the_longest_name_has_the_default_mode(tmp_path):
    default, written = tmp_path / "default", tmp_path / ("a" * 251 + ".csv")
    default.write_text("")
    files.write_text(written, "")
    assert written.stat().st_mode == default.stat().st_mode


def test_a_pipe_is_never_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe.csv")
    with pytest.raises(OSError, match="not a regular file"):
        files.write_text(tmp_path / "pipe.csv", "new")
    assert (tmp_path / "pipe.csv").is_fifo()


def test_a_full_disk_keeps_the_old_file(tmp_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    files.write_text(tmp_path / "a.txt", "old")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match=r"No space.*a\.txt"):
        files.write_text(tmp_path / "a.txt", "new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_write_succeeds_where_chmod_is_refused(tmp_path, monkeypatch):
    def refuse_chmod(*arguments, **options):
        raise OSError(errno.EOPNOTSUPP, "Operation not supported")

    files.write_text(tmp_path / "a.txt", "old")
    monkeypatch.setattr(os, "chmod", refuse_chmod)
    monkeypatch.setattr(type(tmp_path), "chmod", refuse_chmod)
    files.write_text(tmp_path / "a.txt", "new")
    assert (tmp_path / "a.txt").read_text() == "new"


@pytest.mark.parametrize("signal_name", ["SIGTERM", "SIGKILL"])
def test_a_killed_writer_leaves_no_temporary_file(tmp_path, signal_name):
    code = f"""if True:
        import pathlib, signal
        from wfb_jax.cli.terminal import install_sigterm_handler
        from wfb_jax.files import write_atomically
        install_sigterm_handler()
        with write_atomically(pathlib.Path({str(tmp_path / "a.txt")!r})) as path:
            path.write_text("half")
            signal.raise_signal(signal.{signal_name})
    """
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode
    assert len(list(tmp_path.iterdir())) == (signal_name == "SIGKILL")
    files.write_text(tmp_path / "a.txt", "whole")
    assert [path.name for path in tmp_path.iterdir()] == ["a.txt"]


def test_a_running_write_is_not_removed_as_stale(tmp_path):
    with files.write_atomically(tmp_path / "a.txt") as temporary_path:
        temporary_path.write_text("first")
        files.write_text(tmp_path / "b.txt", "second")
    assert (tmp_path / "a.txt").read_text() == "first"


def test_a_url_is_not_written_as_a_local_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(WfbError, match="URL"):
        files.write_text(Path("gs://bucket/a.txt"), "text")
    assert not list(tmp_path.iterdir())


def test_a_write_survives_a_cleanup_between_creating_and_locking_its_file(tmp_path, monkeypatch):
    try_lock = files._try_lock

    def clean_up_then_lock(*args, **kwargs):
        monkeypatch.setattr(files, "_try_lock", try_lock)
        files.remove_stale_temporary_files(tmp_path)
        assert not list(tmp_path.iterdir())
        return try_lock(*args, **kwargs)

    monkeypatch.setattr(files, "_try_lock", clean_up_then_lock)
    files.write_text(tmp_path / "a.txt", "contents")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["contents"]
