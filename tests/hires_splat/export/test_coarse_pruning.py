"""A view with far more pixels than the scene has detail is sampled, and the same Gaussians stay."""

from hires_splat.export import pruning
from tests.hires_splat.export.scenes import arc, cloud


def test_a_large_view_is_pruned_at_a_fraction_of_its_pixels_to_the_same_end(monkeypatch):
    def kept(fewest_samples):
        monkeypatch.setattr(pruning, "_FEWEST_SAMPLES", fewest_samples)
        return set(map(tuple, pruning.pruned(scene, views, antialiased=False).means.tolist())), drawn[-1]

    scene, drawn, render = cloud(4000), [], pruning.render
    views = [view.resized(4 * view.width, 4 * view.height) for view in arc(3)]
    monkeypatch.setattr(pruning, "render", lambda *given: drawn.append(given[1].width) or render(*given))
    (exact, full_width), (sampled, coarse_width) = kept(10**9), kept(1)
    assert 0.2 * len(scene) < len(exact) < 0.95 * len(scene) and full_width > 3 * coarse_width
    assert len(exact ^ sampled) < 0.02 * len(exact)
