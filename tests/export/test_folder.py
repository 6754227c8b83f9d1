import re

from lastlayer.export.folder import write_companions


def test_the_images_user_owns_all_that_is_copied(tmp_path):
    write_companions(tmp_path)
    steps = (tmp_path / "Dockerfile").read_text()
    (user,) = re.findall(r"^USER (\S+)", steps, re.MULTILINE)
    assert steps.count("\nCOPY ") == steps.count(f"\nCOPY --chown={user} ") == 3
