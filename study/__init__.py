"""Give a cache's rows their roles, run the analyses and write the report."""

from .compare import compare_caches
from .report import write_report
from .settings import Settings, read_settings
from .study import Study, open_study

__all__ = ["Settings", "Study", "compare_caches", "open_study", "read_settings", "write_report"]
