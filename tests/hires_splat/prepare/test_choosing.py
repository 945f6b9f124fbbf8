"""Which frames are kept, which pairs are compared, and whether their matches show depth."""

import cv2
import numpy as np
import pycolmap
import pytest
from scipy.spatial.transform import Rotation

from hires_splat.prepare.matching import match_features
from hires_splat.prepare.pairs import likely_pairs
from hires_splat.prepare.parallax import LEAST_PARALLAX, parallax
from hires_splat.prepare.picking import Picker, picked, suited_count
from tests.hires_splat.footage import sliding, walk


def candidates_of(frames):
    picker = Picker()
    for number, frame in enumerate(frames):
        picker.add(number, number / 30, cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY))
    return picker.candidates


@pytest.mark.parametrize("seed", range(3))
def test_picks_are_sharp_and_spaced_by_movement_not_by_time(seed):
    random = np.random.default_rng(seed)
    places = np.repeat(np.arange(60), random.choice([1, 1, 1, 12], 60))  # The camera rests now and then.
    is_sharp = places % 3 == seed
    frames = [sliding(60, 1)[place] for place in places]
    frames = [each if sharp else cv2.blur(each, (3, 3)) for each, sharp in zip(frames, is_sharp, strict=True)]
    numbers = [each.number for each in picked(candidates_of(frames), 10)]
    assert len(numbers) == 10 and is_sharp[numbers].all()
    assert np.diff(places[numbers]).min() >= 3 and np.diff(places[numbers]).max() <= 12


def test_noise_and_blank_frames_add_no_candidate():
    random, picture = np.random.default_rng(0), sliding(1, 1)[0]
    noisy = [(picture + random.normal(0, 2, picture.shape)).clip(0, 255).astype(np.uint8) for _ in range(100)]
    assert len(candidates_of([0 * picture, *noisy, 0 * picture])) == 1


def test_a_small_busy_subject_that_moves_does_not_pass_for_the_camera():
    random = np.random.default_rng(0)
    wall = np.full((180, 240, 3), 120, np.uint8)
    wall[18::36, 24::48] = 255  # One mark in each part of the picture.
    wall = cv2.dilate(wall, np.ones((3, 3)))
    subject = np.kron(random.integers(0, 2, (10, 14, 1), np.uint8), np.full((5, 5, 3), 255, np.uint8))
    frames = [wall.copy() for _ in range(12)]
    for number, frame in enumerate(frames):
        frame[46:96, 60 + 2 * (number % 2) : 130 + 2 * (number % 2)] = subject
    assert len(candidates_of(frames)) == 1


def test_frames_past_what_training_can_use_are_picked_only_to_keep_their_overlap():
    assert [suited_count(travel, 60, usable=50) for travel in (1, 8)] == [50, 80]


def test_only_a_long_way_in_a_long_video_gets_many_frames():
    assert [suited_count(*each) for each in [(2, 600), (200, 30), (60, 600), (1e4, 1e4)]] == [150, 300, 600, 3000]


def test_pairs_grow_with_the_count_and_still_close_a_loop():
    random = np.random.default_rng(0)
    world = random.integers(0, 200, (2000, 128), np.uint8)
    pairs = likely_pairs([world.take(range(5 * place, 5 * place + 50), 0, mode="wrap") for place in range(400)])
    assert len(pairs) <= 24 * 400
    assert {(0, 399), (1, 398), (200, 201)} <= set(pairs)


@pytest.mark.parametrize("ratio", [0.8, 0.95])
def test_matches_are_those_of_colmap_s_exact_search(ratio):
    extractor = pycolmap.FeatureExtractor.create(device=pycolmap.Device.cpu)
    first, second = (extractor.extract_from_uint8_array(walk()[number, ..., 1].copy()) for number in (3, 4))
    options = pycolmap.FeatureMatchingOptions(sift={"max_ratio": ratio, "cpu_brute_force_matcher": True})
    expected = pycolmap.FeatureMatcher.create(options, pycolmap.Device.cpu).match(*first, *second)
    found = match_features(np.array(first[1].data), np.array(second[1].data), ratio)
    assert len(found) > 30 and np.array_equal(found, expected)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("step", [0.0, 0.15])
def test_parallax_needs_a_step_whatever_the_lens(seed, step):
    random = np.random.default_rng(seed)
    focal, barrel = random.uniform(0.5, 1.5), random.uniform(-0.1, 0.05)

    def seen(points):
        slopes = points[:, :2] / points[:, 2:]
        return focal * slopes * (1 + barrel * np.square(slopes).sum(1, keepdims=True))

    pairs = []
    for _ in range(6):
        points = np.c_[random.uniform(-0.3, 0.3, (100, 2)) / focal, np.ones(100)] * random.uniform(1, 4, (100, 1))
        turned = Rotation.from_rotvec(random.normal(0, 0.08 / focal, 3)).apply(points + [step, 0, 0])
        matches = np.stack([seen(points), seen(turned)]) + random.normal(0, 5e-4, (2, 100, 2))
        matches[1, :10] = random.uniform(-0.3, 0.3, (10, 2))
        pairs.append(matches)
    assert (parallax(pairs) > LEAST_PARALLAX) == (step > 0)
