import threading

import pytest

from splat_core.cache import Prefetcher, load_all


def test_loading_keeps_the_order_uses_threads_and_runs_only_a_little_ahead(monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 2)
    both, started = threading.Barrier(2, timeout=10), []

    def load(key):
        started.append(key)
        both.wait()
        return -key

    for place, item in enumerate(load_all(load, range(40))):
        assert item == -place and len(started) <= place + 4


def test_a_prefetcher_reads_each_item_once_on_another_thread_and_forgets_the_past():
    reads = []

    def reader(index):
        assert threading.current_thread() is threading.main_thread()
        return lambda: reads.append((index, threading.current_thread() is threading.main_thread())) or 6 / index

    prefetcher = Prefetcher(reader)
    prefetcher.expect([1, 2, 1])
    assert prefetcher.get(1) == 6
    prefetcher.expect([2, 0])
    assert prefetcher.get(2) == 3 and prefetcher.get(1) == 6
    with pytest.raises(ZeroDivisionError):
        prefetcher.get(0)
    assert sorted(reads) == [(0, False), (1, False), (1, True), (2, False)]
