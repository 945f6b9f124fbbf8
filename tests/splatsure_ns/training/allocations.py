"""What an HR step and a round of densification really allocate, beside the count that plans go by."""

import math
from dataclasses import replace

import torch

from splat_core.render.capacity import Capacity
from splat_core.scenes.sample import write_sample_capture
from splatsure_ns.training.footprint import Footprint
from tests.splatsure_ns.runs import configure, prepare

SHAPES = {
    "many pixels": Footprint(3_000, 3, 64 * 48, scale=4),
    "no upsampling": Footprint(1_000, 3, 160 * 120, scale=1),
    "many Gaussians": Footprint(30_000, 3, 32 * 24, scale=4),
    "no harmonics": Footprint(30_000, 0, 32 * 24, scale=4),
    "unfused": Footprint(30_000, 3, 32 * 24, scale=4, fused=False),
}
"""Their photos are 4 by 3."""


def peak_bytes(folder, monkeypatch, count, reset_peak):
    """The lists of tile entries are given the length that the count assumes."""
    gaussians, degree, unit = count.gaussians, count.sh_degree, math.isqrt(count.photo_pixels // 12)
    write_sample_capture(folder / "capture", 4, 4 * unit, 3 * unit)
    options = {"model__random_init": True, "model__num_random": gaussians, "model__random_scale": 2.0}
    options |= {"model__max_gaussians": gaussians, "model__sh_degree": degree, "model__sh_degree_interval": 1}
    options |= {"model__refine_every": 2, "model__warmup_length": 0, "model__stop_split_at": 30_000}
    options |= {"model__cull_alpha_thresh": 0.0, "model__lr_fraction": 0.2, "model__photo_blur": 1.0}
    options |= {"upsampler__name": "builtin", "fused_step": count.fused, "datamanager__dataparser__downscale_factor": 1}
    config = configure(folder / "capture", folder, 6, cuda_graph=False, datamanager__scale=count.scale, **options)
    config.machine.device_type = "cuda"
    trainer = prepare(config)
    before = torch.cuda.memory_allocated()
    trainer.train()

    def entries(_, drawn, needed):
        return count.entries * drawn[0] * drawn[1] // (count.scale**2 * count.photo_pixels)

    monkeypatch.setattr(Capacity, "entries", entries)
    course = trainer.pipeline.course
    render_of_step = course.step.losses
    monkeypatch.setattr(
        course.step, "losses", lambda plan, visit, _=None: render_of_step(worst(plan), visit, Capacity(0))
    )
    reset_peak()
    for step in (3, 4):
        trainer.train_iteration(step)
        course.after_step(step)
    assert trainer.pipeline.model.num_points > 0.99 * gaussians
    return torch.cuda.max_memory_allocated() - before


def worst(plan):
    return replace(plan, looks_off_photo=True)
