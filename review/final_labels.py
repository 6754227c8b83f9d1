"""The labels that come out of a day's work: the model's and the person's together."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from lastlayer.cache.label_history import labels_in_force
from lastlayer.cache.label_store import Kind, Record
from lastlayer.serve_min.outputs import writing_file
from lastlayer.serve_min.spreadsheets import defused
from lastlayer.study.rows.names import ClassIndex

from .audit import ModelAnswers, true_labels

SUFFIX = ".final.csv"


def write_final_labels(
    models: Sequence[ModelAnswers], records: Sequence[Record], file: Path
) -> Counter[str]:
    """One row for each path and photo. Returns how many are by "person", by "model" and by nobody.

    models: the latest first, whose answer counts where several have one.
    """
    rows = pd.concat([one.rows for one in reversed(models)])
    rows = rows.drop_duplicates(["path", "digest"], keep="last").sort_index()
    dropped = [d for d, one in labels_in_force(records).items() if one.kind == Kind.DROP]
    rows = rows[~rows["digest"].isin(dropped)]
    by_person = rows["digest"].map(true_labels(records, ClassIndex(models[0].exported.classes)))
    cases = [by_person.notna(), rows["decision"] == "answer"]
    table = pd.DataFrame(
        {
            "path": rows["path"],
            "label": np.select(cases, [by_person.astype(object), rows["label"]], ""),
            "by": np.select(cases, ["person", "model"], ""),
            "decision": rows["decision"],
            "digest": rows["digest"].where(rows["has_digest"], ""),
        }
    )
    with writing_file(file, "review") as draft:
        table.map(defused).to_csv(draft, index=False)
    return Counter(table["by"])
