"""The clusters of identical and look-alike photos that the splits keep together."""

import numpy as np
import pandas as pd

from lastlayer.analysis.core.arrays import Ints, rows_by_value, take, unit_rows

from ..fitted import Fitted
from ..results.document import Gallery, Photo, Row, Section
from ..results.words import counted
from ..rows.split import Role, Split
from ..rows.study import Study
from .galleries import label_of, photo_rows

_PAIRS_SHOWN = 12
_ROWS_FOR_CENTRE = 5000


def copy_clusters(split: Split) -> list[list[int]]:
    """The labelled rows of each cluster, largest first."""
    rows = np.flatnonzero((split.labels >= 0) & (np.bincount(split.copies)[split.copies] > 1))
    clusters = [rows[places].tolist() for places in rows_by_value(split.copies[rows])]
    return sorted(clusters, key=len, reverse=True)


def section(fitted: Fitted) -> Section | None:
    study, clusters, pairs = fitted.study, copy_clusters(fitted.split), _across_splits(fitted.study)
    if not clusters and not len(pairs):
        return None
    out = Section("duplicates", "Copies and look-alikes")
    out.say(
        f"{counted(sum(map(len, clusters)), 'photo is', 'photos are')} in "
        f"{counted(len(clusters), 'cluster')} of "
        "identical files or look-alikes. Look-alikes are close in the backbone's eyes: they may be "
        "one photo saved twice, one scene, or only similar things. Each cluster counts as about "
        "one photo."
    )
    firsts = photo_rows(study, [cluster[0] for cluster in clusters])
    rows = [first | {"photos": len(one)} for first, one in zip(firsts, clusters, strict=True)]
    out.add_table("near_copies", "Each cluster, by its first photo", rows)
    shown = pairs.tolist() or [cluster[:2] for cluster in clusters if len(cluster) > 1]
    if len(pairs):
        out.say(f"Pairs that span two splits or sources: {len(pairs):,}.")
        caption = "Pairs across splits or sources, closest first"
        out.add_table("duplicates", caption, _closest_first(study, pairs))
    photos, digests = [], study.cache.rows["digest"]
    for number, pair in enumerate(shown[:: len(shown) // _PAIRS_SHOWN + 1], 1):
        kind = "identical" if digests.iloc[pair].nunique() == 1 else "look-alike"
        for row in pair:
            role = Role(fitted.split.roles[row]).word
            photos.append(Photo(row, f"Pair {number}, {kind}: {label_of(study, row)} ({role})"))
    out.galleries = [Gallery("Some pairs", photos, len(photos))]
    return out


def _across_splits(study: Study) -> Ints:
    """(pairs, 2): rows of one cluster that lie in different splits or sources."""
    split, sources = study.split, pd.factorize(study.cache.rows["source"])[0]
    sides = sources * len(Role) + np.minimum(split.roles, Role.SHIFTED)
    table = pd.DataFrame({"cluster": split.copies, "side": sides, "row": split.all_rows})
    table = table[
        ~split.has(Role.IGNORED) & ~split.dropped & table.duplicated("cluster", keep=False)
    ]
    pairs = table.drop_duplicates(["cluster", "side"]).merge(table, on="cluster")
    pairs = pairs[pairs["side_x"] != pairs["side_y"]]
    return np.unique(np.sort(pairs[["row_x", "row_y"]].to_numpy()), axis=0)


def _closest_first(study: Study, pairs: Ints) -> list[Row]:
    features, rows = study.penultimate, study.split.all_rows
    centre = take(features, study.data.sample(rows, _ROWS_FOR_CENTRE)).mean(axis=0)
    cosines = np.einsum("ij,ij->i", *(unit_rows(take(features, end) - centre) for end in pairs.T))
    order = np.argsort(-cosines, kind="stable")
    firsts, seconds = (photo_rows(study, end.tolist()) for end in pairs[order].T)
    return [
        first
        | {f"other_{name}": cell for name, cell in second.items()}
        | {"cosine": min(cosine, 1.0)}
        for first, second, cosine in zip(firsts, seconds, cosines[order].tolist(), strict=True)
    ]
