"""A wall, and cameras that face it."""

import torch

from splat_core.gaussians import Gaussians
from splat_core.view import View


def wall(z=0.0, half_width=3.0, count=61):
    x, y = torch.meshgrid(*[torch.linspace(-half_width, half_width, count)] * 2, indexing="xy")
    means, ones = torch.stack([x, y, torch.full_like(x, z)], -1).reshape(-1, 3), torch.ones(count**2)
    scales = torch.tensor([2.0, 2.0, 0.02]).repeat(count**2, 1) * half_width / count
    return Gaussians(means, torch.eye(4)[0].repeat(count**2, 1), scales, 0.95 * ones, torch.rand(count**2, 3))


def facing(distance, x=0.0):
    pose = torch.eye(4)
    pose[0, 3], pose[2, 3] = -x, distance
    return View(pose, torch.tensor([[64.0, 0, 32], [0, 64, 32], [0, 0, 1]]), 64, 64)
