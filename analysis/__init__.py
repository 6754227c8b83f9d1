"""All fitting and statistics, on plain arrays: `Classifier`, and the methods behind it."""

from .calibration.temperature import fit_temperature
from .classifier import Classifier
from .gates.mahalanobis import fit_mahalanobis
from .heads.few_shot import fit_ridge
from .heads.probe import fit_probe, probe_path
from .last_layer import LastLayer
from .policy.conformal import conformal_threshold
from .statistics.calibration_error import calibration_error, expected_calibration_error
from .statistics.intervals import auroc, wilson_interval
from .statistics.significance import fisher_exact, holm, mcnemar_exact

__all__ = [
    "Classifier",
    "LastLayer",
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
