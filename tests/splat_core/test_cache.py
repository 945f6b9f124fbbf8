import threading

from splat_core.cache import load_all


def test_loading_keeps_the_order_uses_threads_and_runs_only_a_little_ahead(monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 2)
    both, started = threading.Barrier(2, timeout=10), []

    def load(key):
        started.append(key)
        both.wait()
        return -key

    for place, item in enumerate(load_all(load, range(40))):
        assert item == -place and len(started) <= place + 4
