import os

import pytest

from berth.agent.host import disks


@pytest.mark.parametrize(
    ("inodes", "free", "percent"),
    [(1000, 250, 75), (1000, 0, 100), (5_000_000, -1, 0), (5_000_000, 2**64 - 1, 0), (0, 0, 0)],
    ids=["in use", "full", "CephFS", "CephFS, unsigned", "Btrfs"],
)
def test_inodes_count_only_where_they_are_limited(monkeypatch, tmp_path, inodes, free, percent):
    answer = os.statvfs_result((4096, 4096, 1000, 900, 900, inodes, free, free, 0, 255))
    monkeypatch.setattr(os, "statvfs", lambda _: answer)
    assert disks.read_directory(tmp_path).inodes_used_percent == percent
