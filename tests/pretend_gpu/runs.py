from tests.splatsure_ns.runs import configure

QUICK = {"upsampler__name": "builtin", "model__start": "points", "model__max_gaussians": 1500, "model__fit_blur": False}
"""Options that leave out what a test does not look at."""


def on_gpu(data, output, steps, **options):
    config = configure(data, output, steps, **options)
    config.machine.device_type = "cuda"
    return config
