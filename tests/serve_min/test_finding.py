import json

import pytest

from lastlayer.serve_min.errors import ServingError
from lastlayer.serve_min.finding import files_under, named_like_a_photo
from lastlayer.serve_min.outputs import MANIFEST_NAME


def write(folder, *names, listed=False):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    if listed:
        manifest = {"files": {name: {"command": "report", "digests": []} for name in names}}
        (folder / MANIFEST_NAME).write_text(json.dumps(manifest))


@pytest.mark.parametrize("out", [".", "cat", "report"])
def test_our_own_output_is_passed_over_and_the_photos_beside_it_are_not(tmp_path, out):
    photos = ["cat/a.jpg", "cat/b.pgm", "dog/c.ppm", "dog/plot.png"]
    write(tmp_path, *photos, "explained/a.map.png")
    write(tmp_path / out, "plot.png", "plots/gate.png", "Dockerfile", listed=True)
    found = filter(named_like_a_photo, files_under(tmp_path))
    assert [file.relative_to(tmp_path).as_posix() for file in found] == photos


@pytest.mark.parametrize("content", [b"", b"[]", b"{}", b"\xff", b'{"files": 1}'])
def test_a_damaged_manifest_is_named(tmp_path, content):
    (tmp_path / MANIFEST_NAME).write_bytes(content)
    with pytest.raises(ServingError, match=r"lastlayer\.json is damaged"):
        list(files_under(tmp_path))
