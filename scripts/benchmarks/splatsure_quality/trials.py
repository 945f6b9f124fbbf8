"""One method on one capture with one seed: its settings, and where its results lie."""

import copy
import functools
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import yaml

from scripts.benchmarks.splatsure_quality.poor_input import FACTOR, POOR_SETTINGS
from splat_core.files.digests import digest, file_digest
from splat_core.host.trainer import SplatTrainerConfig
from splatsure_ns.method import splatsure

Result = dict[str, Any]
Input = Literal["clean", "poor", "large"]
"""`large` is clean input with the true large photos in place of upscaled ones."""


@functools.cache
def content_digest(path: Path) -> str:
    """Of a file, or of all in a folder; of the name if it is neither."""
    if path.is_dir():
        return digest([(entry.name, content_digest(entry)) for entry in sorted(path.iterdir())])
    return file_digest(path) if path.exists() else path.name


def _file_name(text: str) -> str:
    return re.sub(r"\W+", "-", text).strip("-")


@dataclass(frozen=True)
class Trial:
    capture: Path
    input: Input
    method: str
    seed: int
    output: Path
    upsampler: str = "builtin"
    model_options: Mapping[str, Any] = field(default_factory=dict)
    steps: int | None = None
    """For each scene that the recipe trains."""
    max_gaussians: int | None = None
    lpips: bool = True
    cold_cache: bool = False

    @property
    def capture_folder(self) -> Path:
        """Its own for each capture, whatever their names."""
        return self.output / f"{self.capture.name}-{digest(str(self.capture), content_digest(self.capture))[:8]}"

    @property
    def _input_folder(self) -> Path:
        return self.capture_folder / (f"poor-{digest(POOR_SETTINGS)[:8]}" if self.input == "poor" else self.input)

    @property
    def data(self) -> Path:
        return self._input_folder / "capture" if self.input == "poor" else self.capture

    @functools.cached_property
    def folder(self) -> Path:
        """Named after every setting, defaults included, so that nothing is reused or resumed under other ones."""
        config = self._settings()
        upsampler, device = content_digest(Path(config.pipeline.upsampler.name)), config.training_device().type
        config.data = config.pipeline.datamanager.data = config.pipeline.datamanager.dataparser.data = None
        options = yaml.dump([config.pipeline, config.optimizers, config.max_num_iterations])
        settings = digest(options, config.pipeline.model.full_recipe(), upsampler, device, self.cold_cache)
        return self._input_folder / _file_name(self.method) / f"seed-{self.seed}-{settings[:8]}"

    def config(self) -> SplatTrainerConfig:
        config = self._settings()
        config.output_dir, config.experiment_name, config.timestamp = self.folder, "run", "0"
        config.vis, config.steps_per_eval_image, config.logging.local_writer.enable = "tensorboard", 0, False
        config.pipeline.upsampler.cache_dir = (self.folder if self.cold_cache else self.output) / "cache"
        return config

    def _settings(self) -> SplatTrainerConfig:
        """Seed 0 is ns-train's own."""
        config = copy.deepcopy(splatsure.config)
        pipeline, manager = config.pipeline, config.pipeline.datamanager
        config.data, pipeline.upsampler.name = self.data, self.upsampler
        config.machine.seed += self.seed
        manager.train_cameras_sampling_seed += self.seed
        manager.dataparser.downscale_factor = FACTOR
        vars(pipeline.model).update(self.model_options, max_gaussians=self.max_gaussians, lpips_metric=self.lpips)
        config.max_num_iterations = self.steps and self.steps * pipeline.scenes_trained()
        config.resolve()
        return config

    def results(self) -> list[Result]:
        """Empty until it has run. One for each way in which its scene is drawn."""
        path = self.folder / "results.json"
        return json.loads(path.read_text()) if path.exists() else []
