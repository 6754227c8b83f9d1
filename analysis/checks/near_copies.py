"""Clusters of near copies of any size: bursts, video frames, one photo saved several ways."""

import numpy as np
from scipy.special import chdtri

from ..core.arrays import Floats, Ints, evenly_spaced

# The longest link inside a cluster, on unit-length rows, and its share of the link out of it.
# Without these limits, a kind within a class would pass for copies.
MAX_LINK, MAX_LINK_SHARE = 0.6, 0.7
MAX_ROWS_AT_ONCE = 4000
_SAMPLE_ROWS = 256
_CHANCE = 1e-4  # of such a gap by luck; without it, rows of a few features all look like copies
# A cluster over this share of its class, and this many rows, may be a kind rather than a burst.
_LARGE_SHARE, _LARGE_ROWS = 0.25, 8
_WAYS = np.geomspace(1, 256, 64)
_QUANTILE_RATIOS = chdtri(_WAYS, 0.05) / chdtri(_WAYS, 0.25)


def connected(first: Ints, second: Ints, count: int) -> Ints:
    """For each of `count` rows, the lowest row that the links (first, second) lead to."""
    from scipy.sparse import coo_array, csgraph  # slow to import, and a rerun never needs it

    links = coo_array((np.ones(len(first), bool), (first, second)), (count, count))
    components = csgraph.connected_components(links, directed=False)[1]
    return np.unique(components, return_index=True)[1][components]  # type: ignore[no-any-return]


def cluster_near_copies(unit: Floats, burst_spread: float, class_rows: int | None = None) -> Ints:
    """For each row of one class, the first row of its cluster.

    unit: (rows, width), less the mean of all classes and at unit length. A cluster is a branch of
    the single-linkage tree whose own links are short, and much shorter than its link to the rest of
    the class. Unlike a k-th neighbour, that gap shows at any size, and for a video that drifts.
    A cluster that holds much of the class must also have a spread under `burst_spread`.
    Rows after the first `class_rows` are of other classes, and may hold copies of this one's.
    """
    from scipy.cluster.hierarchy import linkage  # slow to import, and a rerun never needs it
    from scipy.spatial.distance import squareform

    n, class_rows = len(unit), class_rows or len(unit)
    if n > MAX_ROWS_AT_ONCE:
        return _in_two_parts(unit, burst_spread, class_rows)
    square = unit @ unit.T
    square *= -2
    square += 2
    np.sqrt(np.maximum(square, 0, out=square), out=square)
    distances = squareform(square, checks=False)
    if n < 3 or distances.min() > MAX_LINK:
        return np.arange(n)
    tree = linkage(distances, "single")
    branches, inside, sizes = tree[:, :2].astype(int), tree[:, 2], tree[:, 3]
    outside = np.full(2 * n - 1, np.inf)
    outside[branches] = inside[:, None]
    own = max(class_rows, 3)
    ways = min(_ways_of_varying(square[:own, :own]), unit.shape[1] / 2)
    # A larger cluster is less likely to be chance, though its links are far from independent.
    by_chance = _CHANCE ** (1 / (ways * np.sqrt(sizes - 1)))
    found = (inside <= MAX_LINK) & (inside < np.minimum(by_chance, MAX_LINK_SHARE) * outside[n:])
    large = sizes > min(class_rows / 2, max(_LARGE_SHARE * class_rows, _LARGE_ROWS))
    for node in np.flatnonzero(found & large).tolist():
        rows = _leaves(branches, n + node)
        sample = evenly_spaced(rows, _SAMPLE_ROWS)
        spread = np.quantile(square[sample][:, rows], 0.75)
        found[node] = spread < burst_spread
    within = np.append(np.zeros(n, bool), found)
    for node in np.flatnonzero(inside <= MAX_LINK)[::-1]:  # no longer link lies within a cluster
        within[branches[node]] |= within[n + node]
    nodes = np.flatnonzero(within[n:])
    return connected(np.repeat(n + nodes, 2), branches[nodes].ravel(), 2 * n - 1)[:n]


def _leaves(branches: Ints, node: int) -> Ints:
    nodes, n = [node], len(branches) + 1
    for one in nodes:
        nodes.extend(branches[one - n] if one >= n else ())
    return np.array([one for one in nodes if one < n])


def _in_two_parts(unit: Floats, burst_spread: float, class_rows: int) -> Ints:
    """Cut across the widest spread, where the middle half of the rows lies thinnest."""
    spread = unit - unit.mean(axis=0)
    axis = spread[np.einsum("ij,ij->i", spread, spread).argmax()]
    along = spread @ ((spread @ axis) @ spread)
    order, quarter, roots = np.argsort(along), len(unit) // 4, np.empty(len(unit), np.intp)
    cut = quarter + 1 + np.diff(along[order])[quarter:-quarter].argmax()
    for part in (np.sort(order[:cut]), np.sort(order[cut:])):
        roots[part] = part[cluster_near_copies(unit[part], burst_spread, class_rows)]
    return roots


def _ways_of_varying(square: Floats) -> float:
    """Among photos that vary in only m ways, two come within a share r about r^m of the time.

    m shows in the upper quantiles of their squared distances, which follow a chi-squared law, and
    in the distance to the eighth neighbour, 2^(1/m) times that to the fourth. Uneven spread lowers
    the first estimate and copies lower the second, so the larger is taken.
    """
    ordered = np.sort(evenly_spaced(square, _SAMPLE_ROWS), axis=1).clip(1e-6)
    usual, far = np.quantile(ordered[:, 1:], [0.75, 0.95]) ** 2
    overall = _WAYS[np.abs(_QUANTILE_RATIOS - far / usual).argmin()]
    stretch = np.median(np.log2(ordered[:, 8] / ordered[:, 4])) if len(square) > 16 else 1
    return float(max(overall, 1 / max(stretch, 1 / 256)))
