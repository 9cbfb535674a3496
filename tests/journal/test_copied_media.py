"""Media in a folder that was copied while its run was live."""

import shutil

import numpy as np

import burn_telemetry as bt
from burn_telemetry._journal.layout import RunFolder
from burn_telemetry._journal.media import MediaStore


def test_a_short_raw_file_from_an_earlier_copy_does_not_hide_the_shrunk_values(tmp_path):
    live, mirror = RunFolder(tmp_path / "live"), RunFolder(tmp_path / "mirror")
    live.media.mkdir(parents=True)
    store, described = MediaStore(live), []
    for value in (1.0, 2.0):
        described.append(store.put(bt.Histogram(np.full(1000, value))))
        if value == 1.0:
            shutil.copytree(live.path, mirror.path)
    store.compact()
    shutil.copytree(live.path, mirror.path, dirs_exist_ok=True)
    assert list(mirror.media.glob("*.raw"))
    assert [MediaStore(mirror).get(each).sum for each in described] == [1000, 2000]
