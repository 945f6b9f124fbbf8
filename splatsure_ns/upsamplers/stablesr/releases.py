"""The authors' published files, and getting them."""

from dataclasses import dataclass
from pathlib import Path

from splat_core.errors import UserError
from splat_core.files.downloads import hub_file
from splatsure_ns.upsamplers.config import OPTION

REPO = "Iceclear/StableSR"
CFW_FILE = "vqgan_cfw_00011.ckpt"
CLIP_FILE, _CLIP_REPO = "open_clip_pytorch_model.bin", "laion/CLIP-ViT-H-14-laion2B-s32B-b79K"


@dataclass(frozen=True)
class Release:
    file: str
    prediction_type: str
    steps: int
    latent_tile: int
    largest_crop: int
    """In output pixels: a whole number of half-overlapping tiles. It bounds the autoencoder's memory."""


RELEASES = {
    "stablesr": Release("stablesr_000117.ckpt", "epsilon", steps=50, latent_tile=64, largest_crop=1024),
    "stablesr-turbo": Release("stablesr_turbo.ckpt", "epsilon", steps=4, latent_tile=64, largest_crop=1024),
    "stablesr-768v": Release("stablesr_768v_000139.ckpt", "v_prediction", steps=50, latent_tile=96, largest_crop=1152),
}


def locate(file: str, folder: Path | None) -> Path:
    """In the user's folder if there is one, else in the Hugging Face cache, downloading it on first use."""
    repository = _CLIP_REPO if file == CLIP_FILE else REPO
    if folder is not None:
        if not (folder / file).is_file():
            raise UserError(f"{folder / file} does not exist. Get it from https://huggingface.co/{repository}.")
        return folder / file
    size = "1.0" if file == CFW_FILE else "6.5"
    notice = f"It has about {size} GB. StableSR's weights are for non-commercial use only (S-Lab License 1.0)."
    if file == CLIP_FILE:
        notice = "It has about 3.9 GB, and holds the text encoder that StableSR's file lacks."
    return hub_file(repository, file, notice, f"Try again, or put the file in a folder and set {OPTION}.stablesr-dir.")
