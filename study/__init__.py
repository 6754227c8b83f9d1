"""Rows, then the fit, then one measuring step that gives `Results`, then their files."""

from .fitted import fit_study
from .report.write import compare_caches, write_report
from .results import Results, Verdict
from .rows.study import Study, open_study
from .sections import judge, measure_study
from .sections.headline import measure_headline
from .settings import Settings, read_settings

__all__ = [
    "Results",
    "Settings",
    "Study",
    "Verdict",
    "compare_caches",
    "fit_study",
    "judge",
    "measure_headline",
    "measure_study",
    "open_study",
    "read_settings",
    "write_report",
]
