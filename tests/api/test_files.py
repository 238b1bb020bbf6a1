import errno
import os

import pytest

from reluc import RelucError
from reluc.files import staged


@pytest.fixture
def old(tmp_path):
    path = tmp_path / "net.json"
    path.write_text("old")
    return path


def test_an_interrupt_in_mid_write_loses_nothing(old):
    with pytest.raises(KeyboardInterrupt), staged(old, old.with_suffix(".py")) as drafts:
        for draft in drafts:
            draft.write_text("half")
        raise KeyboardInterrupt
    assert list(old.parent.iterdir()) == [old] and old.read_text() == "old"


def test_a_full_disk_loses_nothing(old, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(RelucError, match="No space left"), staged(old) as [draft]:
        draft.write_text("new")
    assert list(old.parent.iterdir()) == [old] and old.read_text() == "old"


def test_a_replaced_file_keeps_its_mode_and_a_link_stays_a_link(old):
    old.chmod(0o600)
    link = old.with_name("link.json")
    link.symlink_to(old)
    with staged(link) as [draft]:
        draft.write_text("new")
    assert link.is_symlink() and old.read_text() == "new"
    assert old.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(("name", "message"), [(".", "not a plain file"), ("a/b.py", "no folder")])
def test_an_impossible_path_is_refused(tmp_path, name, message):
    with pytest.raises(RelucError, match=message), staged(tmp_path / name):
        pytest.fail("the block must not run")
