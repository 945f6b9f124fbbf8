from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch

from splat_core.gaussians import Gaussians
from splat_core.kernels.backends import VARIABLE
from splat_core.render import RenderOptions, render, render_surfels
from tests.conftest import gsplat_fault, needs_cuda, needs_triton
from tests.splat_core.render.dense import dense_render, dense_surfels, some_gaussians, some_view


def assert_near(ours, theirs, tolerance=2e-3):
    """In norm, since one pixel on the alpha cut-off may round either way."""
    ours, theirs = ours.detach().cpu().double(), theirs.detach().double()
    assert theirs.norm() > 0
    assert (ours - theirs).norm() < tolerance * theirs.norm()


def leaves(gaussians):
    return gaussians.map(lambda field: field.clone().requires_grad_())


def weighted_sum(images):
    generator = torch.Generator().manual_seed(1)
    return sum((image.cpu() * torch.randn(image.shape, generator=generator)).sum() for image in images)


def view_for(backend, twist=None):
    """The interpreter takes milliseconds for each tile entry, so it gets a few tiles, the last of them cut."""
    return some_view(*((19, 11) if backend.is_slow else (70, 45)), twist=twist)


def count_for(backend):
    return 24 if backend.is_slow else 120


@pytest.mark.parametrize("antialiased", [False, True])
@pytest.mark.parametrize("sh_degree", [None, 0, 1, 2, 3])
def test_values_and_gradients_match_the_dense_renderer(backend, sh_degree, antialiased):
    # gsplat drops whole tiles beyond three standard deviations, where only opacities over 0.35 still show.
    scene = some_gaussians(count_for(backend), sh_degree, max_opacity=0.35 if backend.name == "gsplat" else 1.0)
    ours, theirs, device = leaves(scene), leaves(scene), backend.device
    our_twist, their_twist = torch.zeros(6, requires_grad=True), torch.zeros(6, requires_grad=True)
    options = RenderOptions(antialiased=antialiased, depth=True)
    rendering = render(ours.map(lambda field: field.to(device)), view_for(backend, our_twist).to(device), options)
    color, alpha, depth, radii, _ = dense_render(theirs, view_for(backend, their_twist), antialiased)
    our_images, their_images = [rendering.color, rendering.alpha, rendering.depth * rendering.alpha], [color, alpha]
    their_images.append(depth * alpha)
    weighted_sum(our_images).backward()
    weighted_sum(their_images).backward()

    for pair in zip(our_images, their_images, strict=True):
        assert_near(*pair, tolerance=2e-4)
    assert torch.equal(rendering.footprints.radii.cpu(), radii)
    for name in ("means", "quats", "scales", "opacities", "colors"):
        assert_near(getattr(ours, name).grad, getattr(theirs, name).grad)
    assert_near(our_twist.grad, their_twist.grad)


@pytest.mark.parametrize("seed", range(8))
def test_crowded_scenes_of_any_size_match_the_dense_renderer(backend, seed):
    torch.manual_seed(seed)
    view, device = some_view(*torch.randint(1, 12 if backend.is_slow else 80, (2,)).tolist()), backend.device
    scene = some_gaussians(40, size=4.0) if backend.is_slow else some_gaussians(200, size=1.5)
    ours, theirs = leaves(scene), leaves(scene)
    rendering = render(ours.map(lambda field: field.to(device)), view.to(device))
    color, alpha, *_ = dense_render(theirs, view)
    weighted_sum([rendering.color, rendering.alpha]).backward()
    weighted_sum([color, alpha]).backward()
    assert alpha.max() > 0.999
    assert_near(rendering.color, color, 3e-3 if backend.name == "gsplat" else 2e-4)
    assert_near(ours.means.grad, theirs.means.grad, 5e-2 if backend.name == "gsplat" else 5e-3)


@needs_cuda
@needs_triton
def test_on_cuda_a_large_scene_matches_gsplat(monkeypatch):
    """Enough programs and atomics for a race to show."""
    if fault := gsplat_fault(monkeypatch):
        pytest.skip(fault)
    scene, view = some_gaussians(200_000, 3, max_opacity=0.35, size=0.03), some_view(1001, 603).to("cuda")
    results = []
    for name in ("triton", "gsplat"):
        monkeypatch.setenv(VARIABLE, name)
        own = leaves(scene)
        rendering = render(own.map(torch.Tensor.cuda), view, RenderOptions(antialiased=True, absgrad=True))
        weighted_sum([rendering.color, rendering.alpha]).backward()
        gradients = [field.grad for field in vars(own).values()]
        results.append([rendering.color.cpu(), rendering.footprints.centre_gradients().cpu(), *gradients])
    for pair in zip(*results, strict=True):
        assert_near(*pair, tolerance=2e-2)


@pytest.mark.parametrize("absgrad", [False, True])
def test_centre_gradients_sum_each_pixels_pull(backend, absgrad):
    scene, view, device = (
        leaves(some_gaussians(count_for(backend), max_opacity=0.35)),
        view_for(backend),
        backend.device,
    )
    rendering = render(scene.map(lambda field: field.to(device)), view.to(device), RenderOptions(absgrad=absgrad))
    weighted_sum([rendering.color]).backward()
    color, *_, offsets = dense_render(scene, view)
    (pulls,) = torch.autograd.grad(weighted_sum([color]), offsets)
    assert_near(rendering.footprints.centre_gradients(), (pulls.abs() if absgrad else pulls).sum((0, 1)))


@pytest.mark.parametrize("name", ["means", "quats", "scales", "opacities", "colors"])
def test_gradients_match_finite_differences(backend, name):
    device = backend.device
    # So broad that no pixel is near the alpha cut-off, and far enough apart to keep their order.
    means = torch.tensor([[0.2, 0.1, -0.5], [-0.3, 0.2, 0.0], [0.1, -0.2, 0.6]])
    colors = torch.cat([torch.ones(3, 1, 3), 0.1 * torch.randn(3, 15, 3)], 1)
    scene = Gaussians(means, torch.randn(3, 4), 1.2 + torch.rand(3, 3), torch.tensor([0.5, 0.6, 0.7]), colors)
    scene, view = scene.map(lambda field: field.to(device)), some_view(24, 16).to(device)
    ramp = torch.linspace(-1, 2, 16 * 24 * 3, device=device).reshape(16, 24, 3)

    def loss(value):
        return (render(replace(scene, **{name: value}), view).color.double() * ramp).sum()

    value = getattr(scene, name).clone().requires_grad_()
    (gradient,) = torch.autograd.grad(loss(value), value)
    step = 1e-2 * gradient / gradient.norm()
    assert (loss(value + step) - loss(value - step)).item() / 2e-2 == pytest.approx(gradient.norm().item(), rel=5e-3)


def test_surfels_match_ray_plane_intersection(backend):
    scene, view, device = some_gaussians(count_for(backend)), view_for(backend), backend.device
    axes = (0.2 if backend.is_slow else 0.08) * torch.randn(len(scene), 3, 2)
    ours, theirs = ([x.clone().requires_grad_() for x in (axes, scene.opacities, scene.colors)] for _ in range(2))
    rendering = render_surfels(*(x.to(device) for x in (scene.means, *ours)), view.to(device))
    color, alpha = dense_surfels(scene.means, *theirs, view)
    weighted_sum([rendering.color, rendering.alpha]).backward()
    weighted_sum([color, alpha]).backward()
    assert_near(rendering.color, color)
    for our_leaf, their_leaf in zip(ours, theirs, strict=True):
        assert_near(our_leaf.grad, their_leaf.grad, 2e-2)


def test_the_layout_of_tensors_in_memory_changes_nothing(backend):
    def strided(values):
        return torch.stack([values, values + 1], dim=-1).to(backend.device)[..., 0]

    scene, view = leaves(some_gaussians(count_for(backend), sh_degree=1, max_opacity=0.35)), view_for(backend)
    odd_view = replace(view, world_to_camera=strided(view.world_to_camera), intrinsics=strided(view.intrinsics))
    images = render(scene.map(strided), odd_view).color, dense_render(scene, view)[0]
    assert_near(*images, tolerance=3e-3)
    assert_near(*(torch.autograd.grad(image.sum(), scene.colors)[0] for image in images), tolerance=3e-3)


@pytest.mark.parametrize("count", [0, 5])
def test_a_scene_with_nothing_in_view_is_blank(backend, count):
    device = backend.device
    scene = leaves(some_gaussians(count).map(lambda field: field.to(device)))
    behind = replace(scene, means=scene.means - torch.tensor([0, 0, 50], device=device))
    rendering = render(behind, some_view().to(device), RenderOptions(depth=True))
    rendering.color.sum().backward()
    assert rendering.color.shape == (45, 70, 3)
    assert not rendering.alpha.any() and not rendering.depth.any() and not scene.opacities.grad.any()


def test_threads_may_render_at_once(backend):
    scene, view = (
        (some_gaussians(5), some_view(8, 8)) if backend.is_slow else (some_gaussians(2000), some_view(200, 150))
    )
    scene, view = scene.map(lambda field: field.to(backend.device)), view.to(backend.device)
    expected = render(scene, view).color
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda _: torch.equal(render(scene, view).color, expected), range(16)))
