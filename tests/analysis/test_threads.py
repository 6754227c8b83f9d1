import itertools
import threading
import weakref

import numpy as np

from helpers import clusters
from lastlayer.analysis import fit_mahalanobis, fit_probe
from lastlayer.analysis.core.threads import spread, using_threads


def test_threads_change_no_bit_of_a_result():
    x, y = clusters(10, 1000, noise=3)

    def results():
        return np.column_stack([fit_probe(x, y).logits(x), fit_mahalanobis(x, y).score(x)])

    with using_threads(3):
        threaded = results()
    assert (threaded == results()).all()


def test_work_is_spread_only_when_asked():
    assert set(spread(lambda item: threading.get_ident(), range(4))) == {threading.get_ident()}


def test_work_that_is_spread_from_a_thread_is_shared_too():
    meeting = threading.Barrier(2, timeout=10)

    def outer(item):
        return sorted(spread(lambda inner: meeting.wait(), range(2))) if item else None

    with using_threads(2):
        assert spread(outer, range(2)) == [None, [0, 1]]


def test_nesting_deeper_than_the_threads_keeps_the_order_and_ends():
    def leaves(prefix):
        if len(prefix) == 5:
            return [prefix]
        return [*itertools.chain(*spread(leaves, [prefix + letter for letter in "abc"]))]

    with using_threads(2):
        assert leaves("") == ["".join(word) for word in itertools.product("abc", repeat=5)]


def test_work_that_a_busy_pool_never_started_does_not_keep_its_inputs():
    both_busy = threading.Barrier(2, timeout=10)

    def freed(lane):
        both_busy.wait()
        array = np.zeros(3)
        reference = weakref.ref(array)
        spread(array.__getitem__, range(3))
        del array
        is_freed = reference() is None
        both_busy.wait()
        return is_freed

    with using_threads(2):
        assert spread(freed, range(2)) == [True, True]
