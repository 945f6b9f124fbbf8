"""Any diffusers pipeline that enlarges an `image`, such as Stable Diffusion x4 or LDM."""

import functools
import inspect
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from diffusers import DiffusionPipeline, StableDiffusionUpscalePipeline
from jaxtyping import Float
from PIL import Image

from splat_core.errors import UserError
from splat_core.files.digests import file_digest
from splat_core.files.downloads import downloading
from splatsure_ns.upsamplers.config import DIFFUSERS_PREFIX, UpsamplerConfig
from splatsure_ns.upsamplers.interface import Images, Network, diffusion_dtype, stacking, to_pixels
from splatsure_ns.upsamplers.tiles.tiling import Tiling

# Pipelines silently resize other sizes.
_SIDE_MULTIPLE = 64
# Of Stable Diffusion x4's input.
_TRAINING_SIDE = 128


class DiffusersUpsampler:
    def __init__(self, config: UpsamplerConfig, *_: object) -> None:
        self.config = config
        self.source = config.name.removeprefix(DIFFUSERS_PREFIX)
        side = config.tile_size or _TRAINING_SIDE
        self.tiling = Tiling.configured(config, largest=side, context=16, smallest=side)

    def check(self) -> None:
        pipeline = self._pipeline()
        for name, component in pipeline.components.items():
            if hasattr(component, "parameters") and hasattr(component, "from_pretrained"):
                # A pipeline only logs the weights that it had to leave random.
                _, report = type(component).from_pretrained(self._folder / name, output_loading_info=True)
                if missing := sorted(report["missing_keys"]):
                    raise UserError(f"{self._folder / name} lacks {len(missing)} weights, such as {missing[0]}.")
        grey = torch.full((1, 3, _SIDE_MULTIPLE, _SIDE_MULTIPLE), 0.5)
        try:
            enlarges = _run(pipeline, 2, grey, [torch.Generator()]).shape[2] > _SIDE_MULTIPLE
        except Exception as error:  # Any pipeline may have been named.
            raise UserError(f"{self.source} ({type(pipeline).__name__}) cannot upscale an image: {error}") from error
        if not enlarges:
            raise UserError(f"{self.source} ({type(pipeline).__name__}) does not enlarge images.")

    def recipe(self) -> tuple[object, ...]:
        names = sorted(path.relative_to(self._folder) for path in self._folder.glob("[!.]*/*") if path.is_file())
        files = [(name.as_posix(), file_digest(self._folder / name)) for name in [Path("model_index.json"), *names]]
        return "diffusers", files, self.config.steps, self.config.half_precision, self.config.seed

    def load(self, device: torch.device) -> Network:
        pipeline = self._pipeline().to(device, diffusion_dtype(self.config, device))
        return stacking(functools.partial(_run, pipeline, self.config.steps))

    @functools.cached_property
    def _folder(self) -> Path:
        if Path(self.source).is_dir():
            return Path(self.source)
        notice = "Its size and licence are on that page. Cached files are not fetched again."
        with downloading("a pipeline", self.source, notice, "Check the name, or give a folder."):
            return Path(DiffusionPipeline.download(self.source))

    def _pipeline(self) -> DiffusionPipeline:
        folder = self._folder
        try:
            pipeline = DiffusionPipeline.from_pretrained(folder, local_files_only=True)
        except Exception as error:  # Each component fails in its own way.
            raise UserError(f"diffusers cannot load a pipeline from {folder}: {error}") from error
        pipeline.set_progress_bar_config(disable=True)
        return pipeline


def _run(pipeline: DiffusionPipeline, steps: int | None, images: Images, generators: list[torch.Generator]) -> Images:
    height, width = images.shape[2:]
    padded = F.pad(images, (0, -width % _SIDE_MULTIPLE, 0, -height % _SIDE_MULTIPLE), mode="replicate")
    # Pipelines disagree on the range of a tensor.
    pictures = [Image.fromarray(to_pixels(image).cpu().numpy()) for image in padded.split(1)]
    if isinstance(pipeline, StableDiffusionUpscalePipeline):
        arrays = _call(pipeline, steps, pictures, generators, [""] * len(pictures))
    else:  # Others, such as LDM, take no list of pictures.
        arrays = np.concatenate([_call(pipeline, steps, *pair, "") for pair in zip(pictures, generators, strict=True)])
    enlarged = torch.from_numpy(arrays).permute(0, 3, 1, 2).to(images)
    factor = enlarged.shape[2] // padded.shape[2]
    return enlarged[..., : height * factor, : width * factor]


def _call(
    pipeline: DiffusionPipeline,
    steps: int | None,
    image: Image.Image | list[Image.Image],
    generator: torch.Generator | list[torch.Generator],
    prompt: str | list[str],
) -> Float[np.ndarray, "batch height width 3"]:
    # With an empty prompt, guidance would only double the work.
    offered = {"prompt": prompt, "guidance_scale": 0.0, "num_inference_steps": steps}
    accepted = inspect.signature(pipeline.__call__).parameters
    options = {name: value for name, value in offered.items() if name in accepted and value is not None}
    return pipeline(image=image, generator=generator, output_type="np", **options).images
