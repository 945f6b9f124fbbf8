"""The entry point that registers `ns-train splatsure`."""

from nerfstudio.plugins.types import MethodSpecification

from splat_core.host.command_line import refuse_a_wrong_config
from splat_core.host.optimizers import DecayConfig, FusedAdamConfig
from splat_core.host.trainer import SplatTrainerConfig
from splatsure_ns.config import SplatsurePipelineConfig


def _adam(lr: float, decay: DecayConfig | None = None) -> dict[str, object]:
    return {"optimizer": FusedAdamConfig(lr=lr, eps=1e-15), "scheduler": decay}


refuse_a_wrong_config()

splatsure = MethodSpecification(
    SplatTrainerConfig(
        method_name="splatsure",
        pipeline=SplatsurePipelineConfig(),
        optimizers={
            "means": _adam(1.6e-4, DecayConfig(lr_final=1.6e-6)),
            "features_dc": _adam(2.5e-3),
            "features_rest": _adam(1.25e-4),
            "opacities": _adam(0.05),
            "scales": _adam(5e-3),
            "quats": _adam(1e-3),
            "camera_opt": _adam(1e-4, DecayConfig(lr_final=1e-5, warmup_fraction=0.03)),
            "bilateral_grid": _adam(2e-3, DecayConfig(lr_final=1e-4, warmup_fraction=0.03)),
        },
    ),
    description="SplatSuRe: a 4x scene from low-resolution photos, with super-resolution only where it is needed.",
)
