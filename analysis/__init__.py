"""Mathematics on arrays: heads, calibration, gates and statistics. No I/O."""

from .calibration import calibration_error, expected_calibration_error
from .conformal import conformal_threshold
from .few_shot import fit_ridge
from .gates.mahalanobis import fit_mahalanobis
from .intervals import auroc, wilson_interval
from .probe import fit_probe, probe_path
from .significance import fisher_exact, holm, mcnemar_exact
from .temperature import fit_temperature

__all__ = [
    "auroc",
    "calibration_error",
    "conformal_threshold",
    "expected_calibration_error",
    "fisher_exact",
    "fit_mahalanobis",
    "fit_probe",
    "fit_ridge",
    "fit_temperature",
    "holm",
    "mcnemar_exact",
    "probe_path",
    "wilson_interval",
]
