import multiprocessing
import os
import sys
from functools import partial

import pytest

from cardiobayes.imaging.errors import SeveralSeries
from cardiobayes.workflows import cores

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs fork")


@pytest.fixture(autouse=True)
def three_cores(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2})


@pytest.mark.parametrize(("allowed", "used"), [(None, 3), (2, 2), (1, 1)])
def test_results_keep_their_order_on_the_cores_that_are_allowed(allowed, used):
    results = cores.spread([partial(lambda k: (k, os.getpid()), k) for k in range(7)], allowed)
    numbers, processes = zip(*results, strict=True)
    assert numbers == tuple(range(7)) and len(set(processes)) == used


def test_bad_input_is_raised_without_a_second_reading(tmp_path):
    def read():
        (tmp_path / str(os.getpid())).touch()
        raise SeveralSeries("two")

    with pytest.raises(SeveralSeries, match="two"), cores.beside(read, None) as wait:
        wait()
    assert len(list(tmp_path.iterdir())) == 1


def test_the_work_of_a_process_that_dies_is_done_again():
    parent = os.getpid()
    assert cores.spread(3 * [lambda: os.getpid() == parent or os._exit(1)], None) == [True] * 3


@pytest.mark.parametrize("allowed", [1, 2])
def test_a_function_that_stands_by_gets_its_arguments_and_fails_once(allowed, capfd):
    with cores.standing_by(lambda: divmod, allowed) as start:
        assert start(7, 2)() == (3, 1)
    with pytest.raises(ZeroDivisionError), cores.standing_by(lambda: divmod, allowed) as start:
        start(7, 0)()
    assert not capfd.readouterr().err


def test_an_interrupt_leaves_no_process_behind():
    before = set(multiprocessing.active_children())
    with pytest.raises(KeyboardInterrupt), cores.standing_by(lambda: divmod, None):
        raise KeyboardInterrupt
    assert set(multiprocessing.active_children()) <= before
