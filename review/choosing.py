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

# The first picks find the classes, which so few drawn photos would partly miss. They are made among
# the photos that the draw will soon reach, so in the end they cost no proof.
_OPENING_PICKS, _OPENING_PICKS_A_CLASS, _OPENING_POOL_A_PICK = 16, 1.5, 5
# A model of fewer labels doubts many good ones, and cannot tell a rare class from a chance gap.
_LABELS_TO_JUDGE_BY = 72
# A class is rare below this share of the average class's labels, until it has enough of them.
_RARE_SHARE, _ENOUGH_FOR_A_RARE_CLASS, _MOST_RARE_SHARE = 0.4, 8, 0.1
_VERY_SURE = 0.75  # while there are new photos to label, a weaker doubt is not worth a look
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
    doubted = worth_another_look(now, has_new_photos=len(queue) > 0)
    doubted = doubted[free[doubted]]
    if not len(queue):
        return dict.fromkeys(_among_decoys(now, doubted, free, count).tolist(), Chosen.AGAIN)
    again = doubted[: max(count // 2, count - len(queue))]
    queue, room = queue[~np.isin(queue, again)], count - len(again)
    picks = _picks(now, progress, queue, taken, room)
    drawn = queue[~np.isin(queue, picks)][: room - len(picks)]
    reasons = {Chosen.AGAIN: again, Chosen.PICKED: picks, Chosen.RANDOM: drawn}
    return {row: why for why, rows in reasons.items() for row in rows.tolist()}


def worth_another_look(now: Snapshot, has_new_photos: bool) -> Ints:
    """A second look has to be worth more than the new photo whose place it takes."""
    doubted = due_for_another_look(now.study, now.predicted, now.confidence)
    if not has_new_photos:
        return doubted
    if np.count_nonzero(now.study.split.train_labels >= 0) < _LABELS_TO_JUDGE_BY:
        return doubted[:0]
    disputed = [row for row, one in now.study.notes.standings.items() if one.is_disputed]
    return doubted[(now.confidence[doubted] > _VERY_SURE) | np.isin(doubted, disputed)]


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
    queue = queue[(teachable & (split.corrected_labels < 0) & ~progress.skipped)[queue]]
    # Picks ignore the drawn photos. Otherwise each of those would lie in a gap between picks, and
    # test the model too hard.
    covered = progress.picked | taken | (~study.notes.pile & (split.train_labels >= 0))
    opening = max(_OPENING_PICKS, round(_OPENING_PICKS_A_CLASS * len(split.classes)))
    if (to_cover := opening - int(covered.sum())) > 0:
        soon = queue[: min(_OPENING_POOL_A_PICK * opening, _POOL_ROWS)]
        return _covering(now, soon, covered, min(to_cover, room))
    pool = queue[room:][-_POOL_ROWS:]  # the head of the queue is left to the draw
    if now.proof_is_cheap:
        return _covering(now, pool, covered, room // 2)
    counts = np.bincount(split.train_labels[split.train_labels >= 0], minlength=len(split.classes))
    if counts.sum() < _LABELS_TO_JUDGE_BY:
        return pool[:0]
    spare = opening + _MOST_RARE_SHARE * (counts.sum() + room) - progress.picked.sum()
    return pool[_of_rare_classes(now.probabilities(pool), counts, min(int(spare), room // 4))]


def _covering(now: Snapshot, pool: Ints, covered: Mask, count: int) -> Ints:
    """The rows that stand for most of what the model doubts, and no `covered` row does."""
    if not len(pool):
        return pool
    known, features = now.order[covered[now.order]][:_POOL_ROWS], now.study.penultimate
    doubt = 1 - now.probabilities(pool).max(axis=1, initial=0)
    return pool[uncertainty_herding(take(features, pool), doubt, take(features, known), count)]


def _of_rare_classes(probabilities: Floats, counts: Ints, most: int) -> Ints:
    """The rows likeliest to be of a class that has few labels. counts: of labels, by class."""
    if most < 1 or not probabilities.size:
        return counts[:0]
    rare = np.flatnonzero(
        (counts < _RARE_SHARE * counts.mean()) & (counts < _ENOUGH_FOR_A_RARE_CLASS)
    )
    # Every rare class's likeliest row, then every second likeliest.
    by_rank = np.argsort(-probabilities[:, rare[np.argsort(counts[rare], kind="stable")]], axis=0)
    wanted = by_rank[:_ENOUGH_FOR_A_RARE_CLASS].ravel().tolist()
    return np.array(list(dict.fromkeys(wanted))[:most], int)
