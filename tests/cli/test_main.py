import subprocess
import sys
from importlib.metadata import version

import pytest

from helpers import ROOT, modules_after, run, write_photos


def test_a_missing_extra_prints_the_install_line(tmp_path):
    write_photos(tmp_path)
    code = (
        "import sys; sys.modules['torch'] = None; from lastlayer.cli.main import main; "
        "sys.exit(main())"
    )
    done = subprocess.run(
        [sys.executable, "-c", code, "extract", ".", "--out", "c.h5"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert (
        done.returncode == 1
        and 'pip install ".[extract]"' in done.stderr
        and "Traceback" not in done.stderr
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["report", "absent.toml"], "No such file"),
        (["report", "--accept", "98"], "between 0 and 1"),
        (["info", ROOT / "README.md"], "not a lastlayer cache"),
        (["predict", ROOT / "docs", "a.jpg"], "holds no model.onnx"),
        (["serve", ROOT / "README.md"], "cannot be loaded"),
    ],
)
def test_bad_input_gets_one_message(arguments, cause, capsys):
    assert run(*arguments) == 1
    assert cause in capsys.readouterr().err


def test_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        run("--version")
    assert capsys.readouterr().out == f"lastlayer {version('lastlayer')}\n"


def test_the_parser_loads_no_numerical_library():
    code = "from lastlayer.cli.main import build_parser\nbuild_parser()"
    code += "\nimport sys\nassert 'importlib.metadata' not in sys.modules"
    assert not modules_after(code) & {"numpy", "pandas", "h5py"}


def test_lack_of_memory_gets_one_message(monkeypatch, capsys):
    monkeypatch.setattr("lastlayer.cli.audit_command.read_exports", lambda _: bytearray(2**62))
    assert run("audit", "model", "answers.csv") == 1
    assert "out of memory" in capsys.readouterr().err
