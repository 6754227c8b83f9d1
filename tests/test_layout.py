import ast
import sys

import pytest

from helpers import ROOT, make_cache, modules_after
from lastlayer.cache import write_cache

MAY_IMPORT = {
    "serve_min": set(),
    "cache": set(),
    "analysis": set(),
    "extract": {"cache", "serve_min"},
    "study": {"cache", "analysis", "serve_min"},
    "export": {"cache", "analysis", "serve_min", "extract", "study"},
    "cli": {"cache", "analysis", "serve_min", "extract", "study", "export"},
}


def imports(folder):
    for path in (ROOT / folder).glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert node.level < 2, path
                if node.level == 0:
                    yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_folders_import_only_what_they_may(folder):
    ours = {name.split(".")[1] for name in imports(folder) if name.startswith("lastlayer.")}
    assert ours <= MAY_IMPORT[folder]


@pytest.mark.parametrize(
    ("folder", "libraries"),
    [
        ("analysis", {"numpy", "scipy"}),
        ("serve_min", {"numpy", "onnxruntime", "PIL", "pillow_heif"}),
    ],
)
def test_light_folders_use_only_their_libraries(folder, libraries):
    assert {name.split(".")[0] for name in imports(folder)} - sys.stdlib_module_names == libraries


def test_torch_stays_out_of_commands_that_run_no_backbone(tmp_path):
    pytest.importorskip("onnx")
    cache = str(tmp_path / "c.h5")
    write_cache(make_cache(), cache)
    calls = [
        ["info", cache],
        ["report", cache, "--out", str(tmp_path / "r")],
        ["compare", cache, cache, "--out", str(tmp_path / "c")],
        ["export", cache, "--out", str(tmp_path / "m")],
    ]
    code = f"from lastlayer.cli.main import main\nassert not any(map(main, {calls!r}))"
    assert not modules_after(code) & {"torch", "timm"}
