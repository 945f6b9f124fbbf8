"""What our own kernels are given, and the five passes that each device's set of them provides."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from jaxtyping import Float
from torch import Tensor

from splat_core.render import layout as col
from splat_core.render.records import RenderOptions
from splat_core.view import View

Splats = Float[Tensor, "n 16"]
Radii = Float[Tensor, " n"]
Planes = Float[Tensor, "channels height width"]
"""Red, green, blue, alpha and perhaps summed depth."""
PoseGradient = Float[Tensor, "4 4"] | None


class Fields(NamedTuple):
    """Contiguous and in single precision. Unless they are `stored`, `dc` and `rest` are one tensor."""

    means: Float[Tensor, "n 3"]
    quats: Float[Tensor, "n 4"]
    scales: Float[Tensor, "n 3"]
    opacities: Float[Tensor, "n 1"]
    dc: Float[Tensor, "n _"]
    rest: Float[Tensor, "n _"]


GEOMETRY = 4
"""How many of the fields come before the colours."""


@dataclass(frozen=True)
class Setup:
    view: View
    options: RenderOptions
    sh_degree: int | None
    """None leaves the splats' colours to the caller."""
    stored: bool = False
    """The fields are Splatfacto's parameters: log scales, logits, and harmonics in two tensors."""

    @property
    def shaded(self) -> bool:
        return self.sh_degree is not None

    @property
    def skipped(self) -> int:
        """Where degree 1 begins in a row of `rest`."""
        return 0 if self.stored else 3

    @property
    def slots(self) -> int:
        """How many coefficients past degree 0 are in use."""
        return 3 * (((self.sh_degree or 0) + 1) ** 2 - 1)

    @property
    def centre_column(self) -> int:
        """Where densification finds its two gradients."""
        return col.ABS_X if self.options.absgrad else col.X


@dataclass(frozen=True)
class Lesson:
    """What one training step changes besides the fields, and how."""

    firsts: Fields
    seconds: Fields
    """Adam's two moments."""
    settings: Float[Tensor, "fields 5"]
    """`AdamSettings` for each field. At degree 0, `rest` has none and is left alone."""
    statistics: tuple[Tensor, Tensor, Tensor] | None
    """As `observed` takes them."""


class Passes(Protocol):
    def project(self, setup: Setup, fields: Fields) -> tuple[Splats, Radii]: ...

    def project_backward(
        self, setup: Setup, fields: Fields, splats: Splats, d_splats: Splats, gradients: Fields, with_pose: bool
    ) -> PoseGradient:
        """Fills in `gradients`: the geometry's, and if the setup is shaded, the colours'."""

    def learn(
        self, setup: Setup, fields: Fields, splats: Splats, radii: Radii, d_splats: Splats,
        others: Sequence[Tensor] | None, lesson: Lesson, with_pose: bool,
    ) -> PoseGradient:  # fmt: skip
        """Updates stored fields in place. `others` are the geometry's gradients from elsewhere."""

    def composite(self, splats: Splats, view: View, options: RenderOptions, tilted: bool) -> tuple[Planes, Any]:
        """Also gives the tiling, for the backward pass."""

    def composite_backward(self, splats: Splats, tiling: Any, image: Planes, d_image: Planes) -> Splats: ...
