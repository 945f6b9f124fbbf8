"""Cameras and scenes whose right answers are known."""

import json
import math

import numpy as np
import torch
from torch.nn.functional import normalize

from splat_core.gaussians import Gaussians
from splat_core.render import render
from splat_core.view import View


def looking(eye, target=(0, 0, 0), up=(0, 0, 1), size=(96, 64), focal=90.0):
    eye, target, up = (torch.as_tensor(vector).float() for vector in (eye, target, up))
    back = normalize(eye - target, dim=0)
    right = normalize(torch.linalg.cross(up, back), dim=0)
    pose = torch.stack([right, torch.linalg.cross(back, right), back, eye], dim=1)
    return View.from_opengl(pose, torch.tensor([[focal, 0, size[0] / 2], [0, focal, size[1] / 2], [0, 0, 1]]), *size)


def arc(count=8, degrees=90, height=1.5):
    angles = np.linspace(0, math.radians(degrees), count)
    return [looking((3 * math.sin(angle), -3 * math.cos(angle), height)) for angle in angles]


def cloud(count=400, degree=1, size=0.06):
    """Long Gaussians in a ball of about unit radius, whose colours change much with the direction."""
    colors = torch.cat([torch.rand(count, 1, 3) * 3 - 1.5, torch.rand(count, (degree + 1) ** 2 - 1, 3) - 0.5], dim=1)
    scales = size * (torch.rand(count, 3) * 3 - 2).exp()
    return Gaussians(0.5 * torch.randn(count, 3), torch.randn(count, 4), scales, 0.1 + 0.9 * torch.rand(count), colors)


def capture_views(capture, zoom=1):
    """Straight from transforms.json, in the capture's own frame."""
    listed = json.loads((capture / "transforms.json").read_text())
    intrinsics = torch.tensor([[listed["fl_x"], 0, listed["cx"]], [0, listed["fl_y"], listed["cy"]], [0, 0, 1]])
    size = listed["w"], listed["h"]
    poses = [torch.tensor(frame["transform_matrix"])[:3] for frame in listed["frames"]]
    return [View.from_opengl(pose, intrinsics, *size).resized(zoom * size[0], zoom * size[1]) for pose in poses]


def picture(gaussians, view):
    return render(gaussians, view).color.clamp(0, 1)


def psnr(first, second):
    return -10 * math.log10((first - second).square().mean() + 1e-12)
