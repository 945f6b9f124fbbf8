"""The sky, and whatever else shows no parallax. A backbone must give it some depth, and any depth is too near."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from scipy import ndimage
from torch import Tensor

from rosplat_ns.backbones.interface import PosedImages
from rosplat_ns.modules.overlap import Maps, others_of, overlap_counts
from splat_core.gaussians import Gaussians
from splat_core.geometry.cameras import dilate, reproject, sample
from splat_core.images.inpaint import inpaint
from splat_core.images.resampling import resize_planes

SAME_DEPTH, SAME_COLOR = 0.03, 0.08
PLAIN = 0.04
"""Any less contrast, and a pixel matches at every depth."""
BRIGHTER = 1.5
"""The sky lights the scene and so outshines it, which plain walls and ceilings do not."""
PLAIN_LEAD = -0.5
"""Views often guess the same depth for a plain sky, so such a region stays only if most of it is confirmed."""
WINDOW, CLEAR_LEAD = 5, 0.7
"""Where there is texture, nearly all pixels of a window must favour the sky."""
DISTANCE = 100
"""In radii of the cameras' layout. Walking right across that moves the sky by about a degree."""

Mask = Bool[Tensor, "views height width"]


@torch.no_grad()
def find_sky(inputs: PosedImages, depth: Maps) -> Mask:
    """Views that show a pixel's colour in the same direction vote against those that confirm its depth.

    Every pair of views is compared, so give small images.
    """
    valid = inputs.valid > 0
    for_depth = overlap_counts(inputs.cameras, depth, inputs.valid, SAME_DEPTH) - 1
    is_behind = depth >= depth.where(valid, torch.nan).flatten(1).nanmedian(1).values[:, None, None]
    lead = (_views_alike_at_infinity(inputs) - for_depth).clamp(-1, 1).where(is_behind, -1)
    contrast = (dilate(inputs.images) + dilate(-inputs.images)).amax(1)
    is_plain, is_textured = valid & (contrast < PLAIN), valid & (contrast >= PLAIN)

    brightness = inputs.images.amax(1)
    usual_brightness = brightness.where(is_textured, torch.nan).nanmean((1, 2), keepdim=True)
    could_be_sky = is_plain & (brightness > BRIGHTER * usual_brightness)
    plain_sky = could_be_sky & (_region_means(lead, could_be_sky) > PLAIN_LEAD)
    far_things = is_textured & (F.avg_pool2d(lead, WINDOW, 1, WINDOW // 2, count_include_pad=False) > CLEAR_LEAD)
    return plain_sky | far_things


def sky_in_full(
    small: PosedImages, sky: Mask, images: Float[Tensor, "views 3 rows columns"]
) -> Bool[Tensor, "views rows columns"]:
    """The sky of small copies, in the images themselves. It grows up to the skyline, as far as its colour goes on."""
    size = images.shape[-1], images.shape[-2]
    inside = sky[:, None].float()
    colors = resize_planes(inpaint(small.images, inside), size, "nearest")
    inside, around = (resize_planes(each, size, "nearest")[:, 0] > 0 for each in (inside, dilate(dilate(inside))))
    return inside | (around & ((images - colors).abs().amax(1) < SAME_COLOR))


def sky_distance(eyes: Float[Tensor, "views 3"], depth_range: Float[Tensor, "views 2"]) -> float:
    """Behind every surface, even where the cameras stand close together."""
    radius = (eyes - eyes.mean(0)).norm(dim=1).max()
    return max(DISTANCE * float(radius), 4 * float(depth_range.max()))


def moved_away(
    gaussians: Gaussians, is_sky: Bool[Tensor, " n"], eyes: Float[Tensor, "n 3"], distance: float
) -> Gaussians:
    """From its own eye, each one looks as it did."""
    offsets = gaussians.means - eyes
    factors = (distance / offsets.norm(dim=1)).where(is_sky, 1)[:, None]
    return replace(gaussians, means=eyes + factors * offsets, scales=factors * gaussians.scales)


def _views_alike_at_infinity(inputs: PosedImages) -> Maps:
    cameras, counts = inputs.cameras, torch.zeros_like(inputs.valid)
    maps = torch.cat([inputs.images, inputs.valid[:, None]], dim=1)
    infinity = torch.full_like(counts[:1], torch.inf)
    for view, image in enumerate(inputs.images):
        for others in others_of(view, len(counts), counts.device):
            (where,), _, (inside,) = reproject(cameras[view, None], infinity, cameras[others[None]])
            colors, valid = sample(maps[others], where).split(3, dim=1)
            worst_nearby = dilate((colors - image).abs().amax(1))
            counts[view] += (inside * valid[:, 0] * (worst_nearby < SAME_COLOR)).sum(0)
    return counts


def _region_means(values: Maps, members: Mask) -> Maps:
    """Each member gets the mean over the members that it is connected with."""
    within_a_view = torch.zeros(3, 3, 3)
    within_a_view[1] = 1
    regions = torch.from_numpy(ndimage.label(members.cpu(), within_a_view)[0]).long().to(values.device)
    return (regions.flatten().bincount(values.flatten()) / regions.flatten().bincount())[regions]
