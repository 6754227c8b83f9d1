import subprocess
import sys
from pathlib import Path

import pytest

from lastlayer.study.shell import command_line


@pytest.fixture
def home(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("HOME", str(tmp_path / "a home"))
    return tmp_path / "a home"


def test_sh_reads_back_each_word(home):
    words = ["it's", "a b", "$x;*", home / "my study" / "s.toml", Path("-c.h5"), Path.cwd() / "d"]
    command = command_line("printf", r"%s\n", *words)
    read = subprocess.check_output(["sh", "-c", command], text=True).splitlines()
    assert read == [*map(str, words[:4]), "./-c.h5", "d"] and "a home" not in command


def test_cmd_gets_double_quotes_and_no_tilde(home, monkeypatch):
    words = ["label", Path("it's.h5"), Path("R&D/50%.toml"), home / "my study" / "s.toml"]
    with monkeypatch.context() as windows:
        windows.setattr(sys, "platform", "win32")
        command = command_line(*words)
    assert command == 'label "it\'s.h5" "R&D/50"^%".toml" "%USERPROFILE%"/"my study/s.toml"'
