import json
import runpy

from helpers import ROOT


def test_both_planted_faults_are_found_and_a_clean_run_raises_neither(tmp_path):
    runpy.run_path(ROOT / "docs" / "examples" / "clocks.py")["main"](tmp_path)
    clean, swapped, offset = (
        json.loads((tmp_path / name / "results.json").read_text())
        for name in ("clean", "swapped", "offset")
    )
    assert clean["warnings"] == []
    assert {row["output_named"] for row in swapped["tables"]["class_order"]} == {"1-00", "10-00"}
    assert [(row["rows"], row["offset"]) for row in offset["tables"]["spikes"]] == [
        ("shifted", -195)
    ]
    assert "data:image/jpeg" in (tmp_path / "offset" / "report.html").read_text(encoding="utf-8")
