"""Which photos of a study to ask about next.

A photo that is drawn at random both trains the model and proves its error rate, and a picked one
only trains it. So most are drawn, and picks are made only where they are worth the proof they cost.
"""

from dataclasses import dataclass

import numpy as np

from lastlayer.analysis.checks.label_selection import uncertainty_herding
from lastlayer.analysis.core.arrays import Floats, Ints, Mask, take
from lastlayer.cache.label_history import Standing
from lastlayer.cache.label_store import Chosen
from lastlayer.study.rows.second_looks import due_for_another_look

from .snapshot import Snapshot

# The first picks find the classes, which a random draw of that size would partly miss.
_OPENING_PICKS, _OPENING_PICKS_A_CLASS, _MOST_OPENING_SHARE = 16, 1.5, 2 / 3
# A class is rare below this share of the average class's labels, until it has enough of them.
_RARE_SHARE, _ENOUGH_FOR_A_RARE_CLASS, _MOST_RARE_SHARE = 0.4, 8, 0.1
_DOUBTED_FOR_EACH_DECOY = 8
_POOL_ROWS = 2500  # picks are made in a sample of this size, whatever the size of the pile


@dataclass(frozen=True)
class _Progress:
    """Row for row. waiting: pile photos without a blind label. can_ask: not skipped too often."""

    waiting: Mask
    picked: Mask
    skipped: Mask
    can_ask: Mask

    @staticmethod
    def of(now: Snapshot) -> "_Progress":
        waiting = now.study.notes.pile.copy()
        picked, skipped = np.zeros((2, len(waiting)), bool)
        can_ask = ~now.study.hidden & ~now.digests.duplicated().to_numpy()
        for row, one in now.study.notes.standings.items():
            waiting[row] &= not one.is_blind
            picked[row] = one.chosen == Chosen.PICKED
            can_ask[row] &= not one.is_given_up
            skipped[row] = one.skips > 0
        return _Progress(waiting, picked, skipped, can_ask)


def choose(now: Snapshot, count: int, taken: Mask) -> dict[int, Chosen]:
    """Up to `count` rows, and why each is asked about. taken: on someone else's screen."""
    progress = _Progress.of(now)
    free = progress.can_ask & ~taken
    queue = now.order[(progress.waiting & free)[now.order]]
    if not (now.verdict and now.verdict.ship):  # skipped photos come back when the rest is done
        queue = queue[np.argsort(progress.skipped[queue], kind="stable")]
    doubted = due_for_another_look(now.study, now.predicted, now.confidence)
    doubted = doubted[free[doubted]]
    queue = queue[~np.isin(queue, doubted)]
    if not len(queue):
        return dict.fromkeys(_among_decoys(now, doubted, free, count).tolist(), Chosen.AGAIN)
    again = doubted[: max(count // 2, count - len(queue))]
    room = count - len(again)
    picks = _picks(now, progress, queue, taken, room)
    drawn = queue[~np.isin(queue, picks)][: room - len(picks)]
    reasons = {Chosen.AGAIN: again, Chosen.PICKED: picks, Chosen.RANDOM: drawn}
    return {row: why for why, rows in reasons.items() for row in rows.tolist()}


def _among_decoys(now: Snapshot, doubted: Ints, free: Mask, count: int) -> Ints:
    """With a few others, so that being asked does not say that the label was wrong."""
    standings, never_asked = now.study.notes.standings, Standing()
    looked_at_once = [
        row for row in doubted.tolist() if not standings.get(row, never_asked).is_disputed
    ]
    decoys = min(len(looked_at_once), count) // _DOUBTED_FOR_EACH_DECOY
    others = free & (now.study.split.labels >= 0)
    others[[*standings, *doubted]] = False
    chosen = now.order[others[now.order]][: min(decoys, count // (_DOUBTED_FOR_EACH_DECOY + 1))]
    return np.concatenate([doubted[: count - len(chosen)], chosen])


def _picks(now: Snapshot, progress: _Progress, queue: Ints, taken: Mask, room: int) -> Ints:
    study, split = now.study, now.study.split
    teachable = study.cache.rows["source"].isin(study.notes.training_sources).to_numpy()
    # The head of the queue is left to the draw, and a photo that has a label needs no pick.
    pool = queue[room:][
        (teachable & (split.corrected_labels < 0) & ~progress.skipped)[queue[room:]]
    ][-_POOL_ROWS:]
    if not len(pool):
        return pool
    counts = np.bincount(split.train_labels[split.train_labels >= 0], minlength=len(split.classes))
    covered = progress.picked | taken | (~study.notes.pile & (split.train_labels >= 0))
    opening = max(_OPENING_PICKS, round(_OPENING_PICKS_A_CLASS * len(split.classes)))
    to_cover = min(opening - int(covered.sum()), int(np.ceil(_MOST_OPENING_SHARE * room)))
    if now.proof_is_cheap:
        to_cover = max(to_cover, room // 2)
    probabilities = now.probabilities(pool)
    if to_cover > 0:
        # Picks ignore the drawn photos. Otherwise each of those would lie in a gap between picks,
        # and test the model too hard.
        known = now.order[covered[now.order]][:_POOL_ROWS]
        doubt = 1 - probabilities.max(axis=1, initial=0)
        x, x_known = take(study.penultimate, pool), take(study.penultimate, known)
        return pool[uncertainty_herding(x, doubt, x_known, to_cover)]
    spare = opening + _MOST_RARE_SHARE * (counts.sum() + room) - progress.picked.sum()
    return pool[_of_rare_classes(probabilities, counts, min(int(spare), room // 4))]


def _of_rare_classes(probabilities: Floats, counts: Ints, most: int) -> Ints:
    """The rows likeliest to be of a class that has few labels. counts: of labels, by class."""
    if most < 1 or not probabilities.size:
        return counts[:0]
    rare = np.flatnonzero(
        (counts < _RARE_SHARE * counts.mean()) & (counts < _ENOUGH_FOR_A_RARE_CLASS)
    )
    # Every rare class's likeliest row, then every second likeliest.
    by_rank = np.argsort(-probabilities[:, rare[np.argsort(counts[rare], kind="stable")]], axis=0)
    wanted = by_rank[: _ENOUGH_FOR_A_RARE_CLASS // 2].ravel().tolist()
    return np.array(list(dict.fromkeys(wanted))[:most], int)
