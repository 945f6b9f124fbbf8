"""Time and memory of one DepthSplat prediction. Run it once for each setting: peak memory is the process's."""

import resource
import time

import torch
import tyro

from rosplat_ns.backbones.depthsplat.backbone import DepthSplatBackbone
from rosplat_ns.backbones.depthsplat.releases import RELEASES, ReleaseName
from rosplat_ns.backbones.interface import PosedImages


def main(
    release: ReleaseName, views: int = 8, height: int = 256, width: int = 256, threads: int = 1, device: str = "cpu"
) -> None:
    """Predict from random photos with random weights, which cost the same as real ones, in float32."""
    torch.set_num_threads(threads)
    with torch.device(device):
        backbone = DepthSplatBackbone(RELEASES[release])
        world_to_camera = torch.eye(4).repeat(views, 1, 1)
        world_to_camera[:, 0, 3] = 0.1 * torch.arange(views)
        intrinsics = torch.tensor([[width, 0, width / 2], [0, width, height / 2], [0, 0, 1]]).repeat(views, 1, 1)
        depth_range = torch.tensor([1.2, 100]).repeat(views, 1)
        inputs = PosedImages(torch.rand(views, 3, height, width), world_to_camera, intrinsics, depth_range)
    on_gpu = inputs.images.is_cuda
    clock = time.perf_counter if on_gpu else time.process_time
    with torch.no_grad():
        if on_gpu:
            backbone(inputs).depth.sum().item()
        start = clock()
        backbone(inputs).depth.sum().item()
        seconds = clock() - start
    peak = torch.cuda.max_memory_allocated() if on_gpu else 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    unit = "s" if on_gpu else "CPU s"
    print(f"{release}, {views} views of {height}x{width}: {seconds:.2f} {unit}, {peak / 2**30:.2f} GiB")


if __name__ == "__main__":
    tyro.cli(main)
