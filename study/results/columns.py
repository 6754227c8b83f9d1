"""How the page heads and formats a figure, wherever it stands."""

from .words import capitalised

# Of the headline. Each names the photos that it was measured on.
TITLES = {
    "test_accuracy": "Right on test photos",
    "shifted_accuracy": "Right on photos from elsewhere",
    "balanced_accuracy": "Right on test photos, averaged by class",
    "automatic_share": "Test photos answered automatically",
    "automatic_error": "Automatic answers wrong, on test photos",
    "shifted_automatic_share": "Photos from elsewhere answered automatically",
    "shifted_automatic_error": "Automatic answers wrong, on photos from elsewhere",
    "outside_accepted": "Outside photos accepted",
    "set_coverage": "Test photos whose shortlist holds their class",
    "test_ece_served": "Confidence gap on test photos",
    "shifted_ece": "Confidence gap on photos from elsewhere",
    "test_accepted": "Test photos accepted",
    "shifted_accepted": "Photos from elsewhere accepted",
    "small_accepted": "Small subjects accepted",
    "unseen_accepted": "Photos of unseen classes accepted",
    "unlabelled_accepted": "Unlabelled photos accepted",
    "shared_accuracy": "Right on test photos, in the class mix from elsewhere",
    "source_gap": "Drop in accuracy on photos from elsewhere",
    "test_ece": "Confidence gap on test photos, if corrected on validation photos",
    "test_ece_raw": "Confidence gap on test photos, if not corrected",
}
_HEADINGS = TITLES | {
    "automatic_share": "Answered automatically",
    "automatic_error": "Wrong among automatic answers",
    # Photos and labels
    "rows": "Photos",
    "n": "Photos",
    "train_rows": "Training photos",
    "test_rows": "Test photos",
    "box_fraction": "Share of the frame",
    "cosine": "Likeness",
    "fits_rows_labelled": "Fits photos labelled",
    "home": "Where it was measured",
    # Accuracy
    "head": "Last layer",
    "top_1": "Right",
    "top_5": "Among its first five",
    "gap": "Drop",
    "shots": "Photos a class",
    "few_shot_accuracy": "Right",
    "worst_seed": "Worst draw",
    "best_seed": "Best draw",
    "classes_with_fewer_rows": "Classes with fewer photos",
    "shifted_photos_a_class": "Added a class",
    "held_out_shifted_accuracy": "Right on the other half",
    "home_test_accuracy": "Right on test photos",
    "whole_interval_within": "Met over its whole 95% range",
    # Confidence
    "scaling": "Confidence",
    "ece": "Mean confidence gap",
    "debiased_rms": "Root-mean-square gap, less chance",
    "mce": "Largest gap",
    "nll": "Log loss",
    "aurc": "Mean error along the curve",
    "best_aurc": "The same if mistakes came last",
    "ranking_auroc": "Chance that a right answer is surer than a wrong one",
    "coverage": "Holds the right class",
    "mean_size": "Mean length",
    "max_error": "Error target",
    "cutoff": "Least confidence",
    "outside_automatic": "Outside photos answered",
    "more_photos": "More labelled photos needed",
    # The gate
    "gate": "Method",
    "level": "Asked to accept",
    "guaranteed": "Can only promise",
    "auroc": "Separation",
    "outside_accepted_when_95%_of_inside_are": "Outside accepted when 95% of the rest are",
    "its_acceptance": "Of it, accepted",
    # Comparisons
    "other": "Against",
    "megabytes": "MB",
    "p_value": "p-value",
    "holm_p_value": "Adjusted p-value",
    "rows_won": "Photos won",
    "rows_lost": "Photos lost",
    "rows_up": "Photos up",
    "rows_down": "Photos down",
}
# Every other column of estimates or floats is shown in percent.
PLAIN_NUMBERS = {
    *("temperature", "nll", "brier", "mean_size", "threshold", "auroc", "median_score"),
    *("mean_absolute_error", "median_absolute_error", "mean_signed_error", "offset"),
    *("home", "here", "billion_multiply_adds", "p_value", "holm_p_value"),
}
# Shown above each table that has the column.
EXPLANATIONS = {
    "rows_won": "A photo is won or lost when the two differ on it (McNemar's exact test).",
    "holm_p_value": (
        "A p-value under 0.05 means that a difference is unlikely to be chance; the adjusted one "
        "allows for the number of tests (Holm's method)."
    ),
    "detectable": (
        "Detectable is the smallest difference that these photos would show 80% of the time."
    ),
}


def heading(column: str) -> str:
    plain = capitalised(column.replace("shifted: ", "from ").replace("_", " "))
    return _HEADINGS.get(column, plain)
