import torch

from scripts.pretraining.muon import Muon


def test_a_step_levels_each_gradients_singular_values_whatever_the_shapes_beside_it():
    kernels = [torch.zeros(shape, requires_grad=True) for shape in [(8, 6, 3, 3), (12, 20, 1, 1)]]
    for kernel in kernels:
        kernel.grad = torch.randn_like(kernel) * torch.logspace(0, -1, len(kernel))[:, None, None, None]
    Muon(kernels).step(0.01)
    for kernel in kernels:
        left, _, right = torch.linalg.svd(kernel.grad.flatten(1), full_matrices=False)
        levelled = left.T @ -kernel.flatten(1) @ right.T / (0.01 * 0.2 * kernel[0].numel() ** 0.5)
        torch.testing.assert_close(levelled, torch.eye(len(kernel)), atol=0.35, rtol=0)
