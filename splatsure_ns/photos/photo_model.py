"""Each training photo's own exposure, white balance and blur.

They are fitted by least squares whenever a photo is visited, which settles them in a few visits and needs no
learning rate. Their mean over the photos is held at nothing, so the scene takes the capture's mean exposure.
"""

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from splat_core.capture.pixels import Pixels
from splatsure_ns.photos.flaws import luma

_OFFSET_RIDGE = 0.05  # Cameras mostly scale, so an offset must earn its place.
_TINY = 1e-5
_MOST_GAIN = 4.0
_BLEND = 0.5
_MOST_SHARPENING, _MOST_EXTRA_BLUR = 0.05, 4.0  # In px².

Image = Float[Tensor, "height width 3"]
PhotoIndex = int | Int[Tensor, "1"]
"""On the device, it lets one recorded step serve every photo."""


def row_of(index: PhotoIndex) -> slice | Int[Tensor, "1"]:
    """Picks a table of one row."""
    return slice(index, index + 1) if isinstance(index, int) else index


class PhotoModel(nn.Module):
    """A table is empty where a run does not fit it."""

    exposures: Float[Tensor, "photos 2 3"]
    blurs: Float[Tensor, "photos 3"]
    """Beyond the capture's own, as `Flaws.blurred` takes them."""

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("exposures", torch.empty(0, 2, 3))
        self.register_buffer("blurs", torch.empty(0, 3))

    def blur(self, index: PhotoIndex) -> Float[Tensor, "3"] | None:
        return self.blurs[row_of(index)][0].clone() if len(self.blurs) else None

    def neutral(self, pixels: Pixels, index: PhotoIndex, background: Float[Tensor, "3"]) -> Image:
        """A photo, or its enlargement, as it would be at the scene's exposure."""
        if not len(self.exposures):
            return pixels.over(background)
        gain, offset = (self.exposures[row_of(index)][0] - self.exposures.mean(0))[..., None, None]
        gain = (1 + gain).clamp(1 / _MOST_GAIN, _MOST_GAIN)
        planes = pixels.rgb.permute(2, 0, 1).float().mul_(1 / (255 * gain))
        if pixels.alpha is None:
            return planes.sub_(offset / gain).permute(1, 2, 0)
        return planes.permute(1, 2, 0) + background.lerp((-offset / gain)[:, 0, 0], pixels.alpha / 255)

    @torch.no_grad()
    def fit_exposure(self, index: PhotoIndex, seen: Image, photo: Pixels, blend: float = _BLEND) -> None:
        """`seen` is the scene at the photo's size and blur."""
        if not len(self.exposures):
            return
        x, weights = seen.permute(2, 0, 1), photo.solid()
        change = photo.rgb.permute(2, 0, 1) / 255 - x
        total, mean, square = (_mean(weights * part) for part in (torch.ones_like(x), x, x * x))
        by_gain, by_offset = _mean(weights * x * change), _mean(weights * change)
        square, total = square + _TINY, total * (1 + _OFFSET_RIDGE) + _TINY
        fitted = torch.stack([total * by_gain - mean * by_offset, square * by_offset - mean * by_gain])
        fitted = fitted / (square * total - mean * mean)
        self.exposures[row_of(index)] = self.exposures[row_of(index)].lerp(fitted.nan_to_num(0.0, 0.0, 0.0), blend)

    @torch.no_grad()
    def fit_blur(self, index: PhotoIndex, seen: Image, target: Image, photo: Pixels, overall: float) -> None:
        """One Gauss-Newton step: more blur changes an image by its second derivatives."""
        if not len(self.blurs) or min(seen.shape[:2]) < 3:
            return
        grey, error = (luma(image.permute(2, 0, 1))[0] for image in (seen, target - seen))
        across, down = grey[:, 2:] - grey[:, :-2], grey.diff(2, dim=0)[:, 1:-1]
        slopes = torch.stack([grey.diff(2, dim=1)[1:-1] / 2, down / 2, (across[2:] - across[:-2]) / 4])
        slopes = (slopes * photo.solid()[1:-1, 1:-1]).flatten(1)
        normal = slopes @ slopes.T + _TINY * torch.eye(3, device=seen.device)
        step = _solved(normal, slopes @ error[1:-1, 1:-1].flatten())
        self.blurs[row_of(index)] += _BLEND * step.nan_to_num(0.0, 0.0, 0.0).clamp(-1, 1)
        self.blurs -= self.blurs.mean(0)
        least = -(overall**2) - _MOST_SHARPENING
        along_axes = self.blurs[:, :2].clamp_(least, _MOST_EXTRA_BLUR)
        most_slant = (along_axes - least).prod(1).sqrt()
        self.blurs[:, 2].clamp_(-most_slant, most_slant)


def _solved(matrix: Float[Tensor, "3 3"], right: Float[Tensor, "3"]) -> Float[Tensor, "3"]:
    """By cofactors, for a symmetric matrix: a CUDA graph cannot count on recording a library's solver."""
    rows = matrix.double()
    cofactors = torch.linalg.cross(rows.roll(-1, 0), rows.roll(-2, 0))
    return ((cofactors * right).sum(1) / (rows[0] * cofactors[0]).sum()).float()


def _mean(planes: Float[Tensor, "3 height width"]) -> Float[Tensor, "3"]:
    return planes.mean((1, 2))
