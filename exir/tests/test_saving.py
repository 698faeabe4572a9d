"""A save loses nothing and shows nothing, however it ends."""

import fcntl
import itertools
import os
import resource
import signal
import stat
import struct
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn

import rushlight
from rushlight.runtime import files
from rushlight.schema import container, flat_tensor

X = torch.ones(2, 64)


class Regression(nn.Linear):
    def forward(self, x):
        return super().forward(x).square().mean()


@pytest.fixture(scope="module")
def programs():
    return [rushlight.export(nn.Linear(64, 64), X) for _ in range(2)]


@pytest.fixture(scope="module")
def trainer():
    return rushlight.Trainer(rushlight.export_training(Regression(64, 64), X).buffer, rushlight.SGD())


@pytest.fixture(params=["a program", "a checkpoint"])
def save(request, programs, trainer):
    return programs[0].save if request.param == "a program" else trainer.save


def in_a_child(action):
    """Its wait status."""
    if (child := os.fork()) == 0:
        try:
            action()
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1]


def save_and_die(save, path):
    """The kernel kills the child in the middle of its write."""

    def action():
        os.umask(0o022)
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (8192, 8192))
        save(path)

    assert os.WIFSIGNALED(in_a_child(action))


def test_a_full_disk_leaves_the_old_file(tmp_path, save):
    def action():
        resource.setrlimit(resource.RLIMIT_FSIZE, (8192, 8192))
        with pytest.raises(rushlight.Error, match="cannot write .*file: File too large"):
            save(tmp_path / "file")

    (tmp_path / "file").write_bytes(b"old")
    assert in_a_child(action) == 0
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize("size", [10, 2**25])
def test_ctrl_c_leaves_the_old_file(tmp_path, size):
    def action():
        # The kernel signals as soon as the folder has a new entry, which is the partial file.
        signal.signal(signal.SIGIO, signal.default_int_handler)
        fcntl.fcntl(os.open(tmp_path, os.O_RDONLY), fcntl.F_NOTIFY, fcntl.DN_CREATE)
        with pytest.raises(KeyboardInterrupt):
            files.write((tmp_path / "file", [bytes(size)]))

    (tmp_path / "file").write_bytes(b"old")
    assert in_a_child(action) == 0
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


def test_a_data_file_that_cannot_be_read_may_still_be_a_model(tmp_path, programs, trainer):
    path = tmp_path / "old.ptd"
    newer = b"".join(container.pack_data(flat_tensor.FlatTensor(version=1), []))
    path.write_bytes(newer)
    for save in programs[0].save, trainer.save, lambda path: programs[0].save(tmp_path / "model.pte", data=path):
        with pytest.raises(rushlight.Error, match="will not replace"):
            save(path)
    path.write_bytes(newer[:20])
    with pytest.raises(rushlight.Error, match="will not replace"):
        programs[0].save(path)
    trainer.save(path)
    trainer.restore(path)


def test_a_private_file_is_never_readable_by_others(tmp_path, save):
    save(tmp_path / "file")
    (tmp_path / "file").chmod(0o600)
    save_and_die(save, tmp_path / "file")
    assert [stat.S_IMODE(file.stat().st_mode) for file in tmp_path.iterdir()] == [0o600] * 2


def test_the_data_of_a_private_program_is_private(tmp_path, programs):
    (tmp_path / "model.pte").touch(0o600)
    programs[0].save(tmp_path / "model.pte", data=tmp_path / "model.ptd")
    assert stat.S_IMODE((tmp_path / "model.ptd").stat().st_mode) == 0o600


def test_a_link_is_followed_to_a_file_that_does_not_exist_yet(tmp_path, save):
    (tmp_path / "latest").symlink_to("first")
    save(tmp_path / "latest")
    assert (tmp_path / "latest").is_symlink() and (tmp_path / "first").is_file()


def test_a_file_keeps_its_owner_and_group(tmp_path, save):
    path = tmp_path / "file"
    save(path)
    # Only root can give a file away, and a sandbox may know no other user.
    for owner in [(1234, 1234), (-1, max([os.getgid(), *os.getgroups()]))]:
        if in_a_child(lambda owner=owner: os.chown(path, *owner)) == 0:
            break
    path.chmod(0o640)
    before = path.stat()
    save(path)
    assert (path.stat().st_uid, path.stat().st_gid, path.stat().st_mode) == (
        before.st_uid,
        before.st_gid,
        before.st_mode,
    )


def test_a_file_keeps_its_access_control_list(tmp_path, save):
    """Without it, the list's mask would become the group's permission."""
    path, nobody = tmp_path / "file", 2**32 - 1
    save(path)
    entries = [(0x01, 6, nobody), (0x02, 4, os.getuid()), (0x04, 0, nobody), (0x10, 4, nobody), (0x20, 0, nobody)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)
    os.setxattr(path, "system.posix_acl_access", acl)
    save(path)
    assert os.getxattr(path, "system.posix_acl_access") == acl


def test_the_next_save_in_a_folder_removes_what_a_killed_one_left(tmp_path, save):
    save_and_die(save, tmp_path / "first")
    (tmp_path / ".rushlight-1.partial").touch()  # A program and its data leave several.
    save(tmp_path / "second")
    assert list(tmp_path.iterdir()) == [tmp_path / "second"]


def test_saves_at_the_same_time_leave_each_other_alone(tmp_path, programs, trainer):
    jobs = [(writer, tmp_path / str(index)) for index, writer in enumerate([*programs, trainer] * 20)]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda job: job[0].save(job[1]), jobs))
    assert set(tmp_path.iterdir()) == {path for _, path in jobs}


@pytest.mark.parametrize("fatal_rename", [1, 2, 3])
def test_each_of_the_renames_leaves_a_pair_that_loads(tmp_path, programs, fatal_rename, monkeypatch):
    (old, new), path, data = programs, tmp_path / "model.pte", tmp_path / "model.ptd"
    old.save(path, data=data)
    size = data.stat().st_size
    with monkeypatch.context() as patch:
        patch.setattr(files, "write", lambda *steps, write=files.write: write(*steps[: fatal_rename - 1]))
        new.save(path, data=data)
    expected = rushlight.load((new if fatal_rename == 3 else old).buffer)(X)
    np.testing.assert_array_equal(rushlight.load(path, data=data)(X), expected)
    new.save(path, data=data)
    assert (sorted(tmp_path.iterdir()), data.stat().st_size) == ([data, path], size)


def test_a_save_does_not_replace_another_kind_of_model(tmp_path, programs, trainer):
    writers = {
        "model.pt": lambda path: torch.save({"weight": X}, path),
        "model.py": lambda path: path.write_text("import torch"),
        "model.pte": programs[0].save,
        "model.ptd": lambda path: programs[0].save(tmp_path / "split.pte", data=path),
        "checkpoint.ptd": trainer.save,
    }
    for name, write in writers.items():
        write(tmp_path / name)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for name, other in itertools.permutations(writers, 2):
        if name not in ("model.pt", "model.py"):
            with pytest.raises(rushlight.Error, match="remove it, or choose another name"):
                writers[name](tmp_path / other)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
