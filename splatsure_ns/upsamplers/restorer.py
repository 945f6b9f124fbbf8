"""The built-in upsampler's network. It is told the photos' flaws, and undoes them as it enlarges."""

from statistics import fmean

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from splat_core.images.resampling import resize_planes
from splatsure_ns.photos.flaws import Flaws
from splatsure_ns.upsamplers.interface import Images

SCALE = 4
# The worst that it was trained on. The last is a mean of JPEG's quantization steps, at a quality of about 25.
MOST_BLUR, MOST_NOISE, _MOST_COARSENESS = 2.0, 0.04, 115.0
_WIDTH = 32
_BLOCKS = 8
_HINTS = 4


def hints_of(flaws: Flaws) -> Float[Tensor, " hints"]:
    """Each from 0 to 1. The roots spread out mild flaws, which are the common ones."""
    coarseness = fmean(flaws.jpeg.tables[0]) if flaws.jpeg else 0.0
    shares = [flaws.blur / MOST_BLUR, flaws.noise / MOST_NOISE, coarseness / _MOST_COARSENESS, flaws.color_blur]
    return torch.tensor(shares).clamp(max=1).sqrt()


class Restorer(nn.Module):
    """Adds detail to a bicubic enlargement, starting from none. All convolutions run at the low resolution."""

    def __init__(self) -> None:
        super().__init__()
        self.head = nn.Conv2d(3, _WIDTH, 5, padding=2, padding_mode="replicate")
        self.biases = nn.Linear(_HINTS, _BLOCKS * _WIDTH, bias=False)
        self.firsts = nn.ModuleList(nn.Conv2d(_WIDTH, _WIDTH, 3, padding=1) for _ in range(_BLOCKS))
        self.seconds = nn.ModuleList(nn.Conv2d(_WIDTH, _WIDTH, 3, padding=1) for _ in range(_BLOCKS))
        self.tail = nn.Conv2d(_WIDTH, 3 * SCALE**2, 1, bias=False)
        nn.init.zeros_(self.tail.weight)
        nn.init.zeros_(self.biases.weight)
        self.to(memory_format=torch.channels_last)

    def forward(self, images: Images, hints: Float[Tensor, "batch hints"]) -> Images:
        with torch.autocast(images.device.type, enabled=False):  # bfloat16 cannot hold a photo's 256 levels.
            features = self.head((4 * images - 2).contiguous(memory_format=torch.channels_last))
            plain = resize_planes(images, (SCALE * images.shape[3], SCALE * images.shape[2]))
        biases = self.biases(hints)[..., None, None].split(_WIDTH, dim=1)
        for first, bias, second in zip(self.firsts, biases, self.seconds, strict=True):
            features = features + second((first(features) + bias).relu_())
        return plain + F.pixel_shuffle(self.tail(features), SCALE) / 4
