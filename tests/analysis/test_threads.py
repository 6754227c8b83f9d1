import threading

import numpy as np

from helpers import clusters
from lastlayer.analysis import fit_mahalanobis, fit_probe
from lastlayer.analysis.threads import spread, using_threads


def test_threads_change_no_bit_of_a_result():
    x, y = clusters(10, 1000, noise=3)

    def results():
        return np.column_stack([fit_probe(x, y).logits(x), fit_mahalanobis(x, y).score(x)])

    with using_threads(3):
        threaded = results()
    assert (threaded == results()).all()


def test_work_is_spread_once_and_only_when_asked():
    def threads(_=None):
        return set(spread(lambda _: threading.get_ident(), range(4)))

    with using_threads(2):
        inner = spread(threads, range(4))
    assert all(len(one) == 1 and one != threads() for one in inner)
    assert threads() == {threading.get_ident()}
