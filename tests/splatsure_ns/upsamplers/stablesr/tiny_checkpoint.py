"""A narrow StableSR with synthetic weights, in the authors' file format."""

import json
import math
import sys
import types
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch

from splatsure_ns.upsamplers.stablesr.releases import CFW_FILE, RELEASES

REFERENCE = Path(__file__).parent / "reference"


def write_tiny_stablesr(folder):
    """Write the files of all three releases into `folder` (about 0.3 GB), for `--pipeline.upsampler.stablesr-dir`.

    `--pipeline.upsampler.name stablesr-turbo --pipeline.upsampler.latent-tile 16` runs them quickly.
    """
    folder.mkdir(parents=True, exist_ok=True)
    first, *others = (folder / release.file for release in RELEASES.values())
    for path, manifest in ((first, "tiny_keys_stablesr"), (folder / CFW_FILE, "tiny_keys_cfw")):
        save_like_lightning({key: synthetic_weight(key, shape) for key, shape in read_manifest(manifest).items()}, path)
    for path in others:
        path.hardlink_to(first)
    return folder


def read_manifest(name):
    rows = (line.split("\t") for line in (REFERENCE / f"{name}.tsv").read_text().splitlines()[1:])
    return {key: json.loads(shape) for key, shape in rows}


def synthetic_weight(key, shape):
    seed = zlib.crc32(key.removeprefix("first_stage_model.").encode())
    uniform = 2 * np.random.default_rng(seed).random(shape) - 1
    if len(shape) >= 2:
        values = uniform * math.sqrt(3 / math.prod(shape[1:]))
    else:
        values = 1 + 0.2 * uniform if key.endswith(".weight") else 0.1 * uniform
    return torch.tensor(values, dtype=torch.float32)


def save_like_lightning(state_dict, path):
    """Lightning 1.4 keys its callbacks' state by their classes, which `weights_only=True` rejects."""
    module = types.ModuleType("pytorch_lightning.callbacks.model_checkpoint")
    module.ModelCheckpoint = type("ModelCheckpoint", (), {"__module__": module.__name__})
    contents = {
        "epoch": 117,
        "global_step": 16500,
        "pytorch-lightning_version": "1.4.2",
        "state_dict": state_dict,
        "callbacks": {module.ModelCheckpoint: {"best_model_score": torch.tensor(0.1)}},
        "optimizer_states": [{"state": {0: {"exp_avg": torch.zeros(3)}}, "param_groups": [{"lr": 5e-5}]}],
        "lr_schedulers": [],
    }
    with pytest.MonkeyPatch.context() as patch:
        for name in ("pytorch_lightning", "pytorch_lightning.callbacks", module.__name__):
            patch.setitem(sys.modules, name, module)
        torch.save(contents, path)
