import os
import time
from dataclasses import replace

from tests.splatsure_ns.upsamplers.helpers import make_photo, upsample_photos


def cached(config, seed, days_ago):
    """The new entry of one more photo."""
    before = set(config.cache_dir.rglob("*.png"))
    upsample_photos(config, [make_photo(seed)], 4)
    (path,) = set(config.cache_dir.rglob("*.png")) - before
    os.utime(path, (time.time() - days_ago * 86_400,) * 2)
    return path


def test_what_is_unused_for_a_month_goes_and_nothing_of_the_user_s(config):
    recent, used_again = cached(config, 0, days_ago=29), cached(config, 1, days_ago=29)
    old = cached(config, 2, days_ago=31)
    os.utime(used_again, (0, 0))
    (theirs := old.with_name("holiday.png")).touch()
    os.utime(theirs, (0, 0))
    upsample_photos(config, [make_photo(1)], 4)
    assert set(config.cache_dir.rglob("*.png")) == {recent, used_again, theirs}
    assert not old.with_suffix(".lock").exists()


def test_the_least_recently_used_go_until_the_rest_fit_but_none_that_a_run_may_need(config):
    paths = [cached(config, seed, days_ago) for seed, days_ago in enumerate([1, 3, 2, 0])]
    room = sum(path.stat().st_size for path in paths) - 1
    upsample_photos(replace(config, cache_gigabytes=room / 1e9), [make_photo(3)], 4)
    assert [path.exists() for path in paths] == [True, False, True, True]
    images = upsample_photos(replace(config, cache_gigabytes=0), [make_photo(2)], 4)
    assert [path.exists() for path in paths] == [False, False, True, True] and images[0].valid.all()
