"""Write a study's report, or a comparison."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from lastlayer.cache import Cache
from lastlayer.serve_min.outputs import writing_folder

from ..comparison import compare
from ..fitted import fit_study
from ..rows.study import Study
from ..sections import measure_study
from .files import Written, write_comparison, write_results
from .photo_data import photo_data

MEMO_FOLDER = ".memo"
_THUMBNAILS = Path(MEMO_FOLDER, "thumbnails.zip")


def write_report(study: Study, out: str | Path) -> Written:
    """Write report.html, results.json and tables/*.csv into the folder `out`."""
    with writing_folder(Path(out), "report", ["report.html", "results.json"]) as output:
        study = replace(study, memo=study.memo.stored_in(Path(out, MEMO_FOLDER)))
        results = measure_study(fit_study(study), details=True)
        photos = photo_data([study], results.galleries, out / _THUMBNAILS)
        written = write_results(output.draft, results, photos)
        study.memo.prune()
    return written


def compare_caches(
    first: Study, others: Sequence[Cache | Study], out: str | Path, names: Sequence[str] = ()
) -> Written:
    """Write compare.html, results.json and tables/*.csv.

    All backbones get the same labels, roles and folds, in whatever order they are given. A later
    state of the first one's photos is fitted by itself.
    """
    names = names or [f"cache {number}" for number in range(1, len(others) + 2)]
    with writing_folder(Path(out), "compare", ["compare.html", "results.json"]) as output:
        comparison, studies = compare(first, others, names)
        photos = photo_data(studies, comparison.galleries, out / _THUMBNAILS)
        return write_comparison(output.draft, comparison, photos)
