"""Moving images between the photo's pixel grid and one a whole number of times finer."""

from typing import Literal

from jaxtyping import Float
from torch import Tensor
from torch.nn import functional

ShrinkFilter = Literal["area", "bicubic"]
Small = Float[Tensor, "height width channels"]
Large = Float[Tensor, "scaled_height scaled_width channels"]


def shrink(image: Large, scale: int, how: ShrinkFilter) -> Small:
    if scale == 1:
        return image
    planes = image.permute(2, 0, 1)[None]
    if how == "area":
        planes = functional.avg_pool2d(planes, scale)
    else:
        planes = functional.interpolate(planes, [side // scale for side in image.shape[:2]], mode=how, antialias=True)
    return planes.squeeze(0).permute(1, 2, 0)


def enlarge(image: Small, scale: int, mode: Literal["bilinear", "bicubic"]) -> Large:
    return functional.interpolate(image.permute(2, 0, 1)[None], scale_factor=scale, mode=mode)[0].permute(1, 2, 0)
