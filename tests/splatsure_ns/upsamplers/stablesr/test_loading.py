import pickle
import re
import shutil
from pathlib import Path

import pytest
import torch
from huggingface_hub import constants

from splat_core.errors import UserError
from splatsure_ns.upsamplers import UpsamplerConfig
from splatsure_ns.upsamplers.config import STABLESR_NAMES
from splatsure_ns.upsamplers.stablesr import releases
from splatsure_ns.upsamplers.stablesr.checkpoint import Checkpoint
from splatsure_ns.upsamplers.stablesr.networks import TEXT, load_networks
from splatsure_ns.upsamplers.stablesr.releases import CFW_FILE, CLIP_FILE, RELEASES
from splatsure_ns.upsamplers.stablesr.upsampler import StableSrUpsampler
from tests.splatsure_ns.upsamplers.helpers import check_upsampler
from tests.splatsure_ns.upsamplers.stablesr.tiny_checkpoint import read_manifest, save_like_lightning

MAIN_FILE = RELEASES["stablesr"].file


class WatchedTensors(dict):
    def __init__(self, manifest):
        super().__init__({key: torch.empty(shape, device="meta") for key, shape in read_manifest(manifest).items()})
        self.unread = set(self)

    def get(self, key):
        self.unread.remove(key)  # Raises if two parameters ask for one key.
        return super().get(key)


def full_size(manifest):
    return Checkpoint(Path(manifest), WatchedTensors(manifest))


def test_the_full_size_model_accounts_for_every_real_key_and_shape():
    main, cfw = full_size("keys_stablesr"), full_size("keys_cfw")
    networks = load_networks(main, cfw, 0.5)
    assert networks.unet.base.config.attention_head_dim == (5, 10, 20, 20)
    assert len(cfw.tensors.unread) == 56 and all(key.startswith("loss.") for key in cfw.tensors.unread)

    main = full_size("keys_stablesr")
    load_networks(main, None, 0)
    schedule = {key for key in main.tensors if "." not in key}
    last_text_layer = {key for key in main.tensors if "resblocks.23." in key}
    text_head = {"cond_stage_model.model.text_projection", "cond_stage_model.model.logit_scale"}
    assert (len(main.tensors), len(schedule), len(last_text_layer)) == (1616, 12, 12)
    assert main.tensors.unread == schedule | last_text_layer | text_head


@pytest.mark.parametrize(
    ("key", "shape", "fault"),
    [
        ("model.diffusion_model.output_blocks.7.0.spade.mlp_beta.bias", None, "is missing"),
        ("structcond_stage_model.input_blocks.2.0.in_layers.0.weight", [7], "has shape [7] in place of [256]"),
        ("decoder.fusion_layer_2.encode_enc_3.conv1.weight", None, "is missing"),
    ],
)
def test_a_wrong_key_is_named_as_the_file_has_it(key, shape, fault):
    main, cfw = (Checkpoint(Path(name), dict(WatchedTensors(name))) for name in ("keys_stablesr", "keys_cfw"))
    spoiled = cfw if key.startswith("decoder") else main
    spoiled.tensors.pop(key, None)
    if shape:
        spoiled.tensors[key] = torch.empty(shape)
    with pytest.raises(UserError, match=re.escape(f"{spoiled.path} does not fit StableSR: {key} {fault}.")):
        load_networks(main, cfw, 0.5)


def test_spare_keys_are_passed_over_and_a_missing_text_encoder_comes_from_openclip(tiny_folder, tmp_path):
    def enlarged(folder):
        config = UpsamplerConfig("stablesr-turbo", stablesr_dir=folder, cfw_weight=0, latent_tile=8, steps=2)
        network = StableSrUpsampler(config, 4).load(torch.device("cpu"))
        return network([torch.linspace(0, 1, 768).view(1, 3, 16, 16)], [torch.Generator().manual_seed(0)])[0]

    tensors, turbo = Checkpoint.open(tiny_folder / MAIN_FILE).tensors, RELEASES["stablesr-turbo"].file
    text = {key.removeprefix(TEXT): tensors.pop(key) for key in list(tensors) if key.startswith(TEXT)}
    spare = dict.fromkeys(["model.diffusion_model.label_emb.0.weight", "conditioner.embedders.0.x"], torch.ones(1))
    save_like_lightning(tensors | spare, tmp_path / turbo)
    with pytest.raises(UserError, match=f"{CLIP_FILE} does not exist. Get it from https://huggingface.co/laion/"):
        enlarged(tmp_path)
    torch.save(text | {"visual.proj": torch.ones(1)}, tmp_path / CLIP_FILE)
    assert torch.equal(enlarged(tmp_path), enlarged(tiny_folder))


def test_the_lightning_wrapping_opens_though_plain_loading_rejects_it(tmp_path):
    save_like_lightning({"weight": torch.ones(2)}, tmp_path / "file")
    assert Checkpoint.open(tmp_path / "file").tensors["weight"].tolist() == [1, 1]
    with pytest.raises(pickle.UnpicklingError):
        torch.load(tmp_path / "file", weights_only=True)


def test_foreign_calls_in_a_pickle_are_not_made(tmp_path):
    class Copies:
        def __reduce__(self):
            return shutil.copy, (str(tmp_path / "file"), str(tmp_path / "copy"))

    torch.save({"state_dict": {"weight": torch.ones(2)}, "extra": Copies()}, tmp_path / "file")
    assert list(Checkpoint.open(tmp_path / "file").tensors) == ["weight"]
    assert not (tmp_path / "copy").exists()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (None, "does not exist"),
        (lambda data: data[: len(data) // 2], "cut short"),
        (lambda data: data[:200_000] + bytes(64) + data[200_064:], "checksum"),
    ],
)
def test_a_missing_or_damaged_file_names_the_other_upsamplers(tmp_path, spoil, message):
    if spoil:
        save_like_lightning({"weight": torch.ones(100_000)}, tmp_path / MAIN_FILE)
        (tmp_path / MAIN_FILE).write_bytes(spoil((tmp_path / MAIN_FILE).read_bytes()))
    with pytest.raises(UserError, match=f"(?s){MAIN_FILE}.*{message}.*builtin.*spandrel"):
        check_upsampler(UpsamplerConfig("stablesr", stablesr_dir=tmp_path, cfw_weight=0), [], 4)


@pytest.mark.parametrize("name", STABLESR_NAMES)
def test_no_network_names_the_other_upsamplers(name):
    with pytest.raises(UserError, match=f"(?s)Cannot download {RELEASES[name].file}.*stablesr-dir.*builtin"):
        check_upsampler(UpsamplerConfig(name), [], 4)


def test_size_and_terms_come_before_each_download_and_cached_files_need_none(
    tiny_folder, tmp_path, monkeypatch, capsys
):
    repo = Path(constants.HF_HUB_CACHE) / "models--Iceclear--StableSR"
    notices = {}

    def download(repo_id, file):
        notices[file] = capsys.readouterr().out
        for folder in ("refs", "snapshots/abc"):
            (repo / folder).mkdir(parents=True, exist_ok=True)
        (repo / "refs/main").write_text("abc")
        (repo / "snapshots/abc" / file).symlink_to(tiny_folder / file)
        return repo / "snapshots/abc" / file

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    check_upsampler(UpsamplerConfig("stablesr", cache_dir=tmp_path), [], 4)
    assert list(notices) == [MAIN_FILE, CFW_FILE]
    assert re.search("6.5 GB.*non-commercial", notices[MAIN_FILE]) and "1.0 GB" in notices[CFW_FILE]
    assert releases.locate(CFW_FILE, None).resolve() == tiny_folder / CFW_FILE and not capsys.readouterr().out
