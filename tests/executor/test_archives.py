"""The archives in which inputs and results travel between the machines of a cluster."""

import io
import tarfile

import pytest

from coder_eval.executor.cluster.archives import pack, unpack


def test_a_folder_arrives_whole_on_a_python_that_has_no_extraction_filters(tmp_path, monkeypatch):
    work = tmp_path / "work"
    work.mkdir()
    (work / "run.sh").write_text("true")
    (work / "run.sh").chmod(0o775)
    (work / "same.sh").hardlink_to(work / "run.sh")
    (work / "python").symlink_to("/usr/bin/python3")
    extract = tarfile.TarFile.extractall
    monkeypatch.setattr(tarfile.TarFile, "extractall", lambda self, path, members=None: extract(self, path, members))

    unpack(pack({"artifacts": work}), tmp_path / "arrived")

    arrived = tmp_path / "arrived/artifacts"
    assert (arrived / "run.sh").stat().st_mode & 0o777 == 0o775
    assert (arrived / "same.sh").read_text() == "true"
    assert str((arrived / "python").readlink()) == "/usr/bin/python3"


@pytest.mark.parametrize("name", ["../outside", "{tmp_path}/outside", "link/outside"])
def test_nothing_is_written_outside_the_folder(tmp_path, name):
    link = tarfile.TarInfo("link")
    link.type = tarfile.SYMTYPE
    link.linkname = str(tmp_path)
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as archive:
        archive.addfile(link)
        archive.addfile(tarfile.TarInfo(name.format(tmp_path=tmp_path)))

    with pytest.raises(tarfile.TarError):
        unpack(data.getvalue(), tmp_path / "arrived")

    assert not (tmp_path / "outside").exists()
