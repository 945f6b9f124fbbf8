import re
import shutil
import subprocess
import sys
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
import safetensors.torch
import torch
from PIL import Image

from splat_core.errors import UserError
from splatsure_ns.upsamplers import UpsamplerConfig
from splatsure_ns.upsamplers.spandrel_checkpoint import SpandrelUpsampler
from tests.splatsure_ns.upsamplers.helpers import (
    check_upsampler,
    compact_network,
    levels_apart,
    make_photo,
    pixels_of,
    run_whole,
    upsample_photos,
    write_compact,
)


def weight_on(rows, columns):
    weight = torch.zeros(44, 60)
    weight[rows, columns] = 1
    return lambda index: weight


CORNER = weight_on(slice(0, 16), slice(0, 16))
FAR_CORNER = weight_on(slice(32, 44), slice(48, 60))


class Spy:
    """Counts what the spandrel network is given, and lets a test alter what it returns."""

    def __init__(self):
        self.networks, self.pixels = [], []
        self.alter = lambda result: result


@pytest.fixture
def spy(monkeypatch):
    spy, load = Spy(), SpandrelUpsampler.load

    def spying_load(self, device):
        inner = load(self, device)

        def network(images, generators):
            results = []
            for image, result in zip(images, inner(images, generators), strict=True):
                spy.pixels.append(image[0, 0].numel())
                results.append(spy.alter(result))
            return results

        spy.networks.append(weakref.ref(network))
        return network

    monkeypatch.setattr(SpandrelUpsampler, "load", spying_load)
    return spy


@pytest.mark.parametrize("tile_size", [None, 24, 37])
def test_tiles_join_into_what_the_network_makes_of_the_whole_photo(config, device, tile_size):
    photo = make_photo()
    (image,) = upsample_photos(replace(config, tile_size=tile_size), [photo], 4, device=device)
    assert image.valid.shape == (176, 240) and image.valid.all()
    assert levels_apart(image.pixels, run_whole(compact_network(), photo.pixels)) <= 1


@pytest.mark.parametrize(("factor", "scale", "passes"), [(4, 2, 1), (4, 3, 1), (4, 8, 1), (2, 3, 1), (2, 4, 2)])
def test_any_scale_from_any_factor(config, tmp_path, factor, scale, passes):
    photo = make_photo(height=29, width=43)
    config = replace(config, name=write_compact(tmp_path / "other.pth", factor), tile_size=32)
    (image,) = upsample_photos(config, [photo], scale)
    assert levels_apart(image.pixels, run_whole(compact_network(factor), photo.pixels, passes, scale)) <= 1


def test_selection_upscales_the_weighted_part_and_reports_the_saving(config, spy, capsys, device):
    photo = make_photo()
    (image,) = upsample_photos(config, [photo], 4, lambda index: CORNER(index).to(device), device)
    assert image.valid[:64, :64].all() and image.valid.sum() == 64 * 64
    assert levels_apart(image.pixels[:64, :64], run_whole(compact_network(), photo.pixels)[:64, :64]) <= 1
    plain = pixels_of(Image.fromarray(photo.pixels.numpy()).resize((240, 176), Image.Resampling.BICUBIC))
    assert torch.equal(image.pixels[72:], plain[72:])
    assert spy.pixels == [24 * 24]
    assert f"saves {1 - 24 * 24 / (48 * 64):.0%}" in capsys.readouterr().out


def test_selection_ignores_masked_weight_and_can_be_switched_off(config, spy):
    photo = make_photo(mask=torch.zeros(44, 60, dtype=torch.bool))
    (image,) = upsample_photos(config, [photo], 4, CORNER)
    assert image.pixels.shape == (176, 240, 3) and not image.valid.any() and not spy.networks
    assert upsample_photos(replace(config, selective=False), [photo], 4, CORNER)[0].valid.all()


def test_tiles_that_disagree_are_blended_without_a_step(config, spy):
    spy.alter = lambda result: torch.full_like(result, 0.2 + 0.6 * (len(spy.pixels) % 2))
    (image,) = upsample_photos(replace(config, tile_size=48), [make_photo()], 4)
    row = image.pixels[0, :, 0].int()
    assert row.max() - row.min() == 153 and row.diff().abs().max() <= 18


def test_other_weights_add_only_the_missing_tiles(config, spy):
    photo = make_photo()
    whole = run_whole(compact_network(), photo.pixels)
    first = upsample_photos(config, [photo], 4, CORNER)
    second = upsample_photos(config, [photo], 4, lambda index: CORNER(index) + FAR_CORNER(index))
    assert spy.pixels == [24 * 24, 20 * 20]
    assert second[0].valid[-1, -1] and not first[0].valid[-1, -1]
    for image in (first[0], second[0]):
        assert levels_apart(image.pixels[image.valid], whole[image.valid]) <= 1


def test_the_key_is_pixels_settings_and_weights_but_no_path(config, spy, tmp_path):
    def loads(config, photo, scale=4):
        before = len(spy.networks)
        upsample_photos(config, [photo], scale)
        return len(spy.networks) > before

    assert loads(config, make_photo())
    assert not loads(
        replace(config, name=shutil.copy(config.name, f"{tmp_path}/moved.pth")), make_photo(path=Path("b"))
    )
    assert loads(config, make_photo(seed=1))
    assert loads(config, make_photo(), scale=2)
    assert loads(replace(config, tile_context=16), make_photo())
    write_compact(config.name, seed=1)
    assert loads(config, make_photo())


def test_an_interrupted_run_picks_up_where_it_stopped(config, spy):
    def interrupt_third(result):
        if len(spy.pixels) == 3:
            raise KeyboardInterrupt
        return result

    spy.alter, photos = interrupt_third, [make_photo(seed) for seed in range(4)]
    with pytest.raises(KeyboardInterrupt):
        upsample_photos(config, photos, 4)
    images = upsample_photos(config, photos, 4)
    assert len(spy.pixels) == 5
    assert len(images) == 4 and torch.equal(images[-1].pixels, images[2:][1].pixels)


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-2000], lambda data: data[:3000] + bytes(50) + data[3050:]]
)
def test_a_damaged_entry_is_remade(config, damage):
    expected = upsample_photos(config, [make_photo()], 4)[0].pixels
    (entry,) = config.cache_dir.rglob("*.png")
    entry.write_bytes(damage(entry.read_bytes()))
    assert torch.equal(upsample_photos(config, [make_photo()], 4)[0].pixels, expected)


def test_a_cache_cleared_during_training_never_serves_a_skipped_tile(config):
    images = upsample_photos(config, [make_photo()], 4, CORNER)
    shutil.rmtree(config.cache_dir)
    upsample_photos(config, [make_photo()], 4, FAR_CORNER)
    with pytest.raises(UserError, match="Resume the run"):
        images[0]


def test_concurrent_runs_keep_each_others_tiles(config, spy):
    spy.alter = lambda result: time.sleep(0.3) or result
    photo = make_photo()
    with ThreadPoolExecutor() as pool:
        runs = list(pool.map(lambda weight: upsample_photos(config, [photo], 4, weight), [CORNER, FAR_CORNER]))
    whole = run_whole(compact_network(), photo.pixels)
    for (image,) in runs:
        assert levels_apart(image.pixels[image.valid], whole[image.valid]) <= 1


@pytest.mark.parametrize(("value", "fault"), [(torch.nan, "non-finite"), (0.0, "black")])
def test_a_broken_result_is_an_error_and_is_not_cached(config, spy, value, fault):
    spy.alter = lambda result: torch.full_like(result, value)
    with pytest.raises(UserError, match=fault):
        upsample_photos(config, [make_photo()], 4)
    assert not list(config.cache_dir.rglob("*.png"))


def test_a_black_photo_may_stay_black(config, spy):
    spy.alter = torch.zeros_like
    photo = replace(make_photo(), pixels=torch.zeros(8, 8, 3, dtype=torch.uint8))
    assert not upsample_photos(config, [photo], 4)[0].pixels.any()


def test_the_network_is_freed_and_the_global_generator_untouched(config, spy):
    state = torch.get_rng_state()
    check_upsampler(config, [make_photo()], 4)
    images = upsample_photos(config, [make_photo()], 4)
    assert len(images) == 1 and spy.networks[0]() is None
    assert torch.equal(torch.get_rng_state(), state)


def test_safetensors_files_load_too(config, tmp_path):
    safetensors.torch.save_file(compact_network().state_dict(), tmp_path / "compact.safetensors")
    photo = make_photo()
    (image,) = upsample_photos(replace(config, name=str(tmp_path / "compact.safetensors")), [photo], 4)
    assert levels_apart(image.pixels, run_whole(compact_network(), photo.pixels)) <= 1


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (Path.unlink, "is no file or folder, nor one of builtin"),
        (lambda path: path.write_bytes(path.read_bytes()[:999]), "cut short"),
        (lambda path: torch.save({"weight": torch.ones(1)}, path), "no such architecture"),
        (lambda path: write_compact(path, factor=1), "does not enlarge"),
    ],
)
def test_a_bad_checkpoint_is_named_with_the_alternatives(config, spoil, message):
    spoil(Path(config.name))
    with pytest.raises(UserError, match=f"(?s){re.escape(config.name)}.*{message}.*builtin.*stablesr-turbo"):
        check_upsampler(config, [make_photo()], 4)


@pytest.mark.parametrize(
    "option", [{"kept_weight": 0}, {"cfw_weight": 2}, {"steps": 0}, {"tile_size": 16}, {"latent_tile": 12}]
)
def test_a_bad_option_is_named(config, option):
    with pytest.raises(UserError, match=f"upsampler.{next(iter(option)).replace('_', '-')} must be"):
        check_upsampler(replace(config, **option), [make_photo()], 4)


def test_an_unwritable_cache_is_found_before_training(config):
    with pytest.raises(UserError, match="cache-dir"):
        check_upsampler(replace(config, cache_dir=Path(config.name)), [make_photo()], 4)


def test_resolving_names_and_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("x4").mkdir()
    assert UpsamplerConfig().resolved("cuda:1").name == "auto"  # A trial decides.
    assert UpsamplerConfig().resolved(torch.device("cpu")).name == "builtin"
    assert UpsamplerConfig("diffusers:x4").resolved("cpu").name == f"diffusers:{tmp_path / 'x4'}"
    assert UpsamplerConfig("diffusers:some/repo").resolved("cpu").name == "diffusers:some/repo"
    resolved = UpsamplerConfig("x4", cache_dir=Path("a"), stablesr_dir=Path("b")).resolved("cpu")
    assert resolved == UpsamplerConfig(str(tmp_path / "x4"), cache_dir=tmp_path / "a", stablesr_dir=tmp_path / "b")


def test_importing_loads_no_heavy_library():
    heavy = "{'numba', 'diffusers', 'transformers', 'spandrel', 'nerfstudio'}"
    subprocess.run(
        [sys.executable, "-c", f"import sys, splatsure_ns.upsamplers; assert not {heavy} & set(sys.modules)"],
        check=True,
    )
