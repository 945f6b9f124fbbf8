"""What an HR step and a round of densification really allocate, beside the count that plans go by."""

from dataclasses import replace

import torch

from splat_core.render.capacity import Capacity
from splat_core.scenes.sample import write_sample_capture
from splatsure_ns.training.footprint import Footprint
from tests.splatsure_ns.runs import configure, prepare

SHAPES = {
    "many pixels": (3_000, 3, (128, 96)),
    "many Gaussians": (60_000, 3, (32, 24)),
    "no harmonics": (60_000, 0, (32, 24)),
}
"""Gaussians, their degree, and the photos' size."""


def counted_and_peak(folder, monkeypatch, gaussians, degree, size, fused, reset_peak):
    """The lists of tile entries are given the length that the count assumes."""
    count = Footprint(gaussians, degree, size[0] * size[1], scale=4, fused=fused)
    write_sample_capture(folder / "capture", 4, *size)
    options = {"model__random_init": True, "model__num_random": gaussians, "model__random_scale": 2.0}
    options |= {"model__max_gaussians": gaussians, "model__sh_degree": degree, "model__sh_degree_interval": 1}
    options |= {"model__refine_every": 2, "model__warmup_length": 0, "model__stop_split_at": 30_000}
    options |= {"model__cull_alpha_thresh": 0.0, "model__lr_fraction": 0.2, "model__photo_blur": 1.0}
    options |= {"upsampler__name": "builtin", "fused_step": fused, "datamanager__dataparser__downscale_factor": 1}
    config = configure(folder / "capture", folder, 6, cuda_graph=False, **options)
    config.machine.device_type = "cuda"
    trainer = prepare(config)
    before = torch.cuda.memory_allocated()
    trainer.train()

    def entries(_, drawn, needed):
        return count.entries * drawn[0] * drawn[1] // (16 * size[0] * size[1])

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
    return count.peak_bytes, torch.cuda.max_memory_allocated() - before


def worst(plan):
    return replace(plan, looks_off_photo=True)
