"""Any super-resolution checkpoint whose architecture spandrel recognizes."""

from pathlib import Path

import safetensors.torch
import spandrel
import torch

from splat_core.errors import UserError
from splat_core.files.digests import file_digest
from splat_core.files.torch_files import read_torch_file
from splatsure_ns.upsamplers.config import UpsamplerConfig
from splatsure_ns.upsamplers.interface import Network, stacking
from splatsure_ns.upsamplers.tiles.tiling import Tiling


class SpandrelUpsampler:
    def __init__(self, config: UpsamplerConfig, *_: object) -> None:
        self.path = Path(config.name)
        self.tiling = Tiling.configured(config, largest=256, context=24)

    def check(self) -> None:
        self._model()

    def recipe(self) -> tuple[object, ...]:
        return "spandrel", file_digest(self.path)

    def load(self, device: torch.device) -> Network:
        model = self._model().to(device, torch.float32).eval()
        return stacking(lambda images, generators: model(images))

    def _model(self) -> spandrel.ImageModelDescriptor:
        # spandrel's own reader would also run TorchScript.
        read = safetensors.torch.load_file if self.path.suffix.lower() == ".safetensors" else read_torch_file
        try:
            model = spandrel.ModelLoader().load_from_state_dict(spandrel.canonicalize_state_dict(read(self.path)))
        except Exception as error:  # Each architecture fails in its own way.
            cause = str(error) or "It knows no such architecture."
            raise UserError(f"spandrel cannot load {self.path}: {cause}") from error
        is_rgb = (model.input_channels, model.output_channels) == (3, 3)
        if not isinstance(model, spandrel.ImageModelDescriptor) or model.scale < 2 or not is_rgb:
            raise UserError(f"{self.path} holds a {model.architecture.name} model that does not enlarge RGB images.")
        return model
