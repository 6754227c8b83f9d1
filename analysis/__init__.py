"""All fitting and statistics, on plain arrays: `Classifier`, and the methods behind it."""

from .calibration import calibration_error, expected_calibration_error
from .classifier import Classifier
from .conformal import conformal_threshold
from .few_shot import fit_ridge
from .gates.mahalanobis import fit_mahalanobis
from .intervals import auroc, wilson_interval
from .last_layer import LastLayer
from .probe import fit_probe, probe_path
from .significance import fisher_exact, holm, mcnemar_exact
from .temperature import fit_temperature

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
