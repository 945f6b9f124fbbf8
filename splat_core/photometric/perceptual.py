"""LPIPS with VGG, as both papers use it. The network is loaded on first use and never enters a checkpoint."""

import functools
import warnings

import torch
from jaxtyping import Float
from torch import Tensor

from splat_core.files.downloads import hub_file

MIN_SIDE = 16
"""VGG halves an image four times."""
_MAX_SIDE = 1280  # The network takes about 2.4 kB a pixel.
_VGG_REPOSITORY = "timm/vgg16.tv_in1k"  # torchvision's ImageNet weights.


@functools.cache
def load_lpips(device: torch.device) -> torch.nn.Module:
    import lpips
    from safetensors import safe_open

    way_out = "LPIPS needs it. Go online once; or, to train rosplat without, pass --pipeline.model.loss.lpips-weight 0."
    path = hub_file(_VGG_REPOSITORY, "model.safetensors", "It is VGG, for LPIPS (550 MB).", way_out)
    with warnings.catch_warnings(), torch.random.fork_rng([]):
        warnings.simplefilter("ignore")  # lpips calls torchvision with deprecated arguments.
        network = lpips.LPIPS(net="vgg", pnet_rand=True, verbose=False)
    with safe_open(path, "pt") as file:
        # lpips cuts VGG into slices, and keeps torchvision's layer numbers within them.
        names = network.net.state_dict()
        network.net.load_state_dict({name: file.get_tensor("features." + name.split(".", 1)[1]) for name in names})
    return network.requires_grad_(False).eval().to(device, memory_format=torch.channels_last)


def lpips_distances(
    images: Float[Tensor, "n height width 3"], targets: Float[Tensor, "#n height width 3"]
) -> Float[Tensor, " n"]:
    """For colours in [0, 1]; for large images, the mean over equal tiles. A single target goes through VGG once."""
    for axis in (1, 2):
        if (count := -(-images.shape[axis] // _MAX_SIDE)) > 1:
            tiles = zip(images.tensor_split(count, axis), targets.tensor_split(count, axis), strict=True)
            return torch.stack([lpips_distances(*pair) for pair in tiles]).mean(0)
    pair = (x.contiguous().permute(0, 3, 1, 2) for x in (images, targets))
    return load_lpips(images.device)(*pair, normalize=True).flatten()
