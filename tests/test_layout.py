import ast
import sys
import tomllib

import pytest

from helpers import ROOT, make_cache, modules_after
from lastlayer.cache import write_cache

MAY_IMPORT = {
    "serve_min": set(),
    "cache": set(),
    "analysis": set(),
    "extract": {"cache", "serve_min"},
    "study": {"cache", "analysis", "serve_min"},
    "review": {"cache", "analysis", "serve_min", "extract", "study"},
    "export": {"cache", "analysis", "serve_min", "extract", "study", "review"},
    "cli": {"cache", "analysis", "serve_min", "extract", "study", "review", "export"},
}


def imports(folder):
    for path in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert node.level < len(path.relative_to(ROOT).parts), path
                if node.level == 0:
                    yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_folders_import_only_what_they_may(folder):
    ours = {name.split(".")[1] for name in imports(folder) if name.startswith("lastlayer.")}
    assert ours <= {folder, *MAY_IMPORT[folder]}


def test_a_study_flows_from_rows_to_fit_to_sections_to_files():
    stages = [
        *("settings", "shell", "threads", "memo", "results", "rows", "privacy", "fitted"),
        *("drift_reference", "sections", "comparison", "report"),
    ]
    for place, stage in enumerate(stages):
        for path in (ROOT / "study" / stage).glob("*.py"):
            assert sibling_imports(path) <= set(stages[:place]), path


def sibling_imports(path):
    """The other parts of study/ that a file in one of its folders imports."""
    nodes = ast.walk(ast.parse(path.read_text()))
    found = [node for node in nodes if isinstance(node, ast.ImportFrom) and node.level == 2]
    return {(node.module or node.names[0].name).split(".")[0] for node in found}


def test_an_export_imports_no_section_of_the_report():
    assert not [name for name in imports("export") if ".sections" in name or ".report" in name]


def test_results_are_formatted_without_the_study_or_its_fit():
    for path in (ROOT / "study" / "results").glob("*.py"):
        assert not sibling_imports(path), path
    for name in ("files", "tables", "plots", "csv_files"):
        assert sibling_imports(ROOT / "study" / "report" / f"{name}.py") == {"results"}


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_no_assert_stands_in_for_a_type(folder):
    for path in (ROOT / folder).rglob("*.py"):
        assert not any(isinstance(n, ast.Assert) for n in ast.walk(ast.parse(path.read_text()))), (
            path
        )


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


def test_every_package_is_installed():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    found = {
        ".".join((package, *marker.parent.relative_to(ROOT / folder).parts))
        for package, folder in settings["package-dir"].items()
        for marker in (ROOT / folder).rglob("__init__.py")
    }
    assert found == set(settings["packages"])
