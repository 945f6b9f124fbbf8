"""Every output of the authors' code in reference/, from the production loader and modules."""

import functools

import pytest
import torch
from safetensors.torch import load_file

from splatsure_ns.upsamplers import UpsamplerConfig
from splatsure_ns.upsamplers.interface import to_images, to_pixels
from splatsure_ns.upsamplers.stablesr import pipeline as pipeline_module
from splatsure_ns.upsamplers.stablesr.color import fix_colors
from splatsure_ns.upsamplers.stablesr.sampling import make_scheduler, predict_tiled, tile_weights
from splatsure_ns.upsamplers.stablesr.text import EMPTY_PROMPT
from splatsure_ns.upsamplers.stablesr.upsampler import StableSrUpsampler
from tests.splatsure_ns.upsamplers.helpers import levels_apart
from tests.splatsure_ns.upsamplers.stablesr.tiny_checkpoint import REFERENCE, synthetic_weight


def reference(name, device="cpu"):
    parts = [load_file(path, device=str(device)) for path in REFERENCE.glob(f"{name}.*")]
    return {key: tensor for part in parts for key, tensor in part.items()}


pytestmark = pytest.mark.usefixtures("without_tf32")


def assert_matches(ours, stored):
    assert ours.shape == stored.shape
    assert (ours - stored).abs().max() <= 2e-4 * stored.abs().max()


@functools.cache
def load_pipeline(folder, device, name="stablesr-turbo", cfw_weight=0.5):
    config = UpsamplerConfig(
        name, stablesr_dir=folder, latent_tile=16, steps=4, cfw_weight=cfw_weight, half_precision=False
    )
    return StableSrUpsampler(config, scale=4).load(device)


@pytest.fixture(scope="module", autouse=True)
def free_pipelines():
    yield
    load_pipeline.cache_clear()


@pytest.fixture
def pipeline(tiny_folder, device):
    return load_pipeline(tiny_folder, device)


def replay_noise(monkeypatch, noises):
    remaining = iter(noises)
    monkeypatch.setattr(torch, "randn", lambda shape, **options: next(remaining).cpu().reshape(shape))


def record_calls(monkeypatch, owner, name):
    calls, function = [], getattr(owner, name)

    def recording(*arguments, **options):
        calls.append((arguments, function(*arguments, **options)))
        return calls[-1][1]

    monkeypatch.setattr(owner, name, recording)
    return calls


def test_weight_rule():
    stored = reference("weight_rule")
    assert len(stored) == 4
    assert all(torch.equal(synthetic_weight(key, tensor.shape), tensor) for key, tensor in stored.items())


def test_schedule(monkeypatch):
    stored = reference("schedule")
    for steps in (4, 20, 50, 200):
        assert (
            make_scheduler(steps, "epsilon").timesteps.tolist() == sorted(stored[f"timesteps_{steps}"].tolist())[::-1]
        )
    scheduler = make_scheduler(4, "sample")
    assert_matches(scheduler.alphas_cumprod, stored["alphas_cumprod"])
    # A step is linear in the clean latent, the noisy latent and the noise: probe each with a unit vector.
    clean, noisy, noise = torch.eye(3)[:, None]
    replay_noise(monkeypatch, [noise] * 3)
    terms = torch.cat([scheduler.step(clean, timestep, noisy).prev_sample for timestep in (0, 333, 666, 999)])
    assert_matches(terms[:, 0], stored["posterior_mean_coef1_4"])
    assert_matches(terms[:, 1], stored["posterior_mean_coef2_4"])
    assert_matches(terms[:, 2] ** 2, stored["posterior_variance_4"])


def test_text(pipeline, device):
    stored = reference("text", device)
    assert stored["tokens"].tolist() == [list(EMPTY_PROMPT)]
    assert_matches(pipeline.context, stored["context"])


def test_time_aware_encoder(pipeline, device):
    stored = reference("encoder", device)
    features = pipeline.encoder(stored["latent"], stored["t"])
    for level in range(4):
        assert_matches(features[level], stored[f"feat{level}"])


def test_unet(pipeline, device, monkeypatch):
    stored, guidance = reference("unet", device), reference("encoder", device)
    first = record_calls(monkeypatch, pipeline.unet.base.down_blocks[0].resnets[0], "forward")
    middle = record_calls(monkeypatch, pipeline.unet.base.mid_block, "forward")
    out = pipeline.unet(stored["x"], stored["t"], pipeline.context, [guidance[f"feat{level}"] for level in range(4)])
    assert_matches(first[0][1], stored["first_resblock"])
    assert_matches(middle[0][1], stored["mid_block"])
    assert_matches(out, stored["out"])


def test_encode(pipeline, device):
    stored = reference("vae_encode", device)
    moments, features = pipeline.autoencoder.encode(stored["image"])
    assert_matches(moments, stored["moments"])
    assert_matches(features[1], stored["feat1"])
    assert_matches(features[2], stored["feat2"])


@pytest.mark.parametrize(("cfw_weight", "key"), [(0.0, "out_w0"), (0.5, "out_w05"), (1.0, "out_w1")])
def test_cfw_decode(tiny_folder, device, cfw_weight, key):
    stored, encoded = reference("cfw_decode", device), reference("vae_encode", device)
    autoencoder = load_pipeline(tiny_folder, device, cfw_weight=cfw_weight).autoencoder
    assert_matches(autoencoder.decode(stored["z"], {1: encoded["feat1"], 2: encoded["feat2"]}), stored[key])


@pytest.mark.parametrize(("name", "key"), [("stablesr", "x_prev_eps"), ("stablesr-768v", "x_prev_v")])
def test_tiled_step(tiny_folder, device, monkeypatch, name, key):
    stored, pipeline = reference("tiled_step", device), load_pipeline(tiny_folder, device, name)
    torch.testing.assert_close(tile_weights(16), stored["weights"].cpu(), rtol=1e-6, atol=0)
    timestep = stored["t"].item()
    (blended,) = predict_tiled(pipeline.predict, [stored["x"]], [stored["latent"]], timestep, 16)
    assert_matches(blended, stored["blended"])
    replay_noise(monkeypatch, [stored["noise"]])
    stepped = pipeline.scheduler.step(blended, timestep, stored["x"], generator=torch.Generator())
    assert_matches(stepped.prev_sample, stored[key])


@pytest.mark.parametrize("method", ["wavelet", "adain"])
def test_color_fix(device, method):
    stored = reference("color_fix", device)
    assert_matches(fix_colors(stored["decoded"], stored["reference"], method), stored[method])


@pytest.mark.parametrize("name", ["turbo", "turbo_tiled"])
def test_whole_run(pipeline, device, monkeypatch, name):
    stored = reference(name, device)
    replay_noise(monkeypatch, [stored["posterior_noise"], stored["start_noise"], *stored["step_noise"]])
    samplings = record_calls(monkeypatch, pipeline_module, "sample")
    steps = record_calls(monkeypatch, pipeline.scheduler, "step")
    fixes = record_calls(monkeypatch, pipeline_module, "fix_colors")

    (result,) = pipeline([to_images(stored["lr"])], [torch.Generator()])

    (((decoded, upsampled, _), color_fixed),) = fixes
    assert_matches(upsampled, stored["upsampled"])
    assert_matches(samplings[0][0][1][0], stored["latent"])
    assert_matches(steps[0][0][2], stored["x_start"])
    for (_, step), expected in zip(steps, stored["x_steps"], strict=True):
        assert_matches(step.prev_sample, expected)
    assert_matches(decoded, stored["decoded"])
    assert_matches(color_fixed, stored["color_fixed"])
    assert levels_apart(to_pixels(result), stored["sr"]) <= 1
