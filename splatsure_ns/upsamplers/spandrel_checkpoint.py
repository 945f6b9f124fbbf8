"""Any super-resolution checkpoint whose architecture spandrel recognizes."""

from pathlib import Path

import safetensors.torch
import spandrel
import torch

from splat_core.errors import UserError
from splat_core.files.digests import file_digest
from splatsure_ns.upsamplers.config import UpsamplerConfig
from splatsure_ns.upsamplers.interface import Network
from splatsure_ns.upsamplers.tiles.tiling import Tiling


class SpandrelUpsampler:
    def __init__(self, config: UpsamplerConfig) -> None:
        self.path = Path(config.name)
        self.tiling = Tiling.configured(config, largest=256, context=24)

    def check(self) -> None:
        self._model()

    def recipe(self) -> tuple[object, ...]:
        return "spandrel", file_digest(self.path)

    def load(self, device: torch.device) -> Network:
        model = self._model().to(device, torch.float32).eval()
        return lambda image, generator: model(image)

    def _model(self) -> spandrel.ImageModelDescriptor:
        try:
            # spandrel's own reader would also run TorchScript.
            if self.path.suffix.lower() == ".safetensors":
                tensors = safetensors.torch.load_file(self.path)
            else:
                tensors = torch.load(self.path, map_location="cpu", weights_only=True)
        except Exception as error:  # Unpickling damaged bytes can raise anything.
            raise UserError(
                f"{self.path} is cut short, damaged or not a file of plain weights ({type(error).__name__}). "
                "Download it again."
            ) from error
        try:
            model = spandrel.ModelLoader().load_from_state_dict(spandrel.canonicalize_state_dict(tensors))
        except Exception as error:  # Each architecture fails in its own way.
            cause = str(error) or "it knows no such architecture"
            raise UserError(f"spandrel cannot load {self.path}: {cause}.") from error
        is_rgb = (model.input_channels, model.output_channels) == (3, 3)
        if not isinstance(model, spandrel.ImageModelDescriptor) or model.scale < 2 or not is_rgb:
            raise UserError(f"{self.path} holds a {model.architecture.name} model that does not enlarge RGB images.")
        return model
