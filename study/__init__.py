"""Rows, then the fit, then the report's sections, then its files."""

from .fitted import fit_study
from .report.write import compare_caches, write_report
from .rows.study import Study, open_study
from .sections.headline import measure_study
from .settings import Settings, read_settings

__all__ = [
    "Settings",
    "Study",
    "compare_caches",
    "fit_study",
    "measure_study",
    "open_study",
    "read_settings",
    "write_report",
]
