import shutil
from dataclasses import replace

import diffusers
import pytest
import safetensors.torch
import torch
import transformers
from PIL import Image

from splat_core.errors import UserError
from splatsure_ns.upsamplers import UpsamplerConfig
from splatsure_ns.upsamplers.diffusers_pipeline import DiffusersUpsampler
from splatsure_ns.upsamplers.interface import to_images, to_pixels
from tests.splatsure_ns.upsamplers.helpers import (
    check_upsampler,
    levels_apart,
    make_photo,
    pixels_of,
    upsample_photos,
)

NARROW = {"norm_num_groups": 4, "layers_per_block": 1}
FOUR_TIMES = {
    "block_out_channels": (8,) * 3,
    "down_block_types": ("DownEncoderBlock2D",) * 3,
    "up_block_types": ("UpDecoderBlock2D",) * 3,
    "mid_block_add_attention": False,
    **NARROW,
}
UNET = {
    "block_out_channels": (8,) * 3,
    "down_block_types": ("DownBlock2D",) * 3,
    "up_block_types": ("UpBlock2D",) * 3,
    **NARROW,
}
WEIGHTS = "unet/diffusion_pytorch_model.safetensors"


def ldm():
    return diffusers.LDMSuperResolutionPipeline(
        diffusers.VQModel(latent_channels=3, num_vq_embeddings=32, **FOUR_TIMES),
        diffusers.UNet2DModel(in_channels=6, out_channels=3, **UNET),
        diffusers.DDIMScheduler(),
    )


def stable_diffusion_x4():
    text = transformers.CLIPTextConfig(
        vocab_size=2,
        hidden_size=8,
        intermediate_size=8,
        num_hidden_layers=1,
        num_attention_heads=1,
        bos_token_id=0,
        eos_token_id=1,
    )
    return diffusers.StableDiffusionUpscalePipeline(
        diffusers.AutoencoderKL(scaling_factor=0.08333, **FOUR_TIMES),
        transformers.CLIPTextModel(text),
        transformers.CLIPTokenizer(vocab={"<|startoftext|>": 0, "<|endoftext|>": 1}, merges=[], model_max_length=8),
        diffusers.UNet2DConditionModel(
            in_channels=7, cross_attention_dim=8, attention_head_dim=1, num_class_embeds=100, **UNET
        ),
        diffusers.DDPMScheduler(),
        diffusers.DDIMScheduler(),
    )


def saved(pipeline, tmp_path):
    pipeline.save_pretrained(tmp_path / "pipeline")
    return UpsamplerConfig(f"diffusers:{tmp_path / 'pipeline'}", steps=2, cache_dir=tmp_path / "cache")


@pytest.mark.parametrize(("build", "options"), [(ldm, {}), (stable_diffusion_x4, {"prompt": ""})])
def test_a_tile_is_what_the_pipeline_makes_of_it(tmp_path, build, options):
    pipeline, photo = build(), make_photo(0, 64, 64)
    network = DiffusersUpsampler(saved(pipeline, tmp_path)).load(torch.device("cpu"))
    (ours,) = network([to_images(photo.pixels)], [torch.Generator().manual_seed(3)])
    picture = Image.fromarray(photo.pixels.numpy())
    (direct,) = pipeline(
        image=picture, num_inference_steps=2, generator=torch.Generator().manual_seed(3), **options
    ).images
    assert levels_apart(to_pixels(ours), pixels_of(direct)) <= 1


@pytest.mark.parametrize("build", [ldm, stable_diffusion_x4])
def test_a_tile_comes_out_the_same_in_company(tmp_path, build):
    network = DiffusersUpsampler(saved(build(), tmp_path)).load(torch.device("cpu"))
    images = [to_images(make_photo(seed, 20, 20).pixels) for seed in (0, 1)]
    _, second = network(images, [torch.Generator().manual_seed(seed) for seed in (0, 1)])
    (alone,) = network(images[1:], [torch.Generator().manual_seed(1)])
    assert levels_apart(to_pixels(second), to_pixels(alone)) <= 1


@pytest.mark.parametrize("build", [ldm, stable_diffusion_x4])
def test_odd_sizes_and_scales_through_the_interface(tmp_path, device, build):
    config, photos = saved(build(), tmp_path), [make_photo(0, 21, 37)]
    check_upsampler(config, photos, 3)
    (image,) = upsample_photos(config, photos, 3, device=device)
    assert image.pixels.shape == (63, 111, 3) and image.valid.all()


def test_the_recipe_follows_the_weights_and_not_the_folder(tmp_path):
    config = saved(ldm(), tmp_path)
    recipe = DiffusersUpsampler(config).recipe()
    moved = shutil.copytree(tmp_path / "pipeline", tmp_path / "moved")
    assert DiffusersUpsampler(replace(config, name=f"diffusers:{moved}")).recipe() == recipe
    assert DiffusersUpsampler(saved(ldm(), tmp_path)).recipe() != recipe


def drop_a_weight(path):
    tensors = safetensors.torch.load(path.read_bytes())
    del tensors["conv_in.bias"]
    safetensors.torch.save_file(tensors, path)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [(lambda path: path.write_bytes(path.read_bytes()[:-99]), "cannot load"), (drop_a_weight, "conv_in.bias")],
)
def test_damaged_weights_are_refused(tmp_path, spoil, message):
    config = saved(ldm(), tmp_path)
    spoil(tmp_path / "pipeline" / WEIGHTS)
    with pytest.raises(UserError, match=f"(?s){message}.*builtin"):
        check_upsampler(config, [], 4)


def test_a_pipeline_that_is_no_upscaler_is_refused(tmp_path):
    config = saved(diffusers.DDPMPipeline(diffusers.UNet2DModel(**UNET), diffusers.DDPMScheduler()), tmp_path)
    with pytest.raises(UserError, match="DDPMPipeline.* cannot upscale"):
        check_upsampler(config, [], 4)


def test_no_network_names_the_other_upsamplers():
    with pytest.raises(UserError, match="(?s)Cannot download a pipeline.*nobody/nothing.*builtin"):
        check_upsampler(UpsamplerConfig("diffusers:nobody/nothing"), [], 4)
