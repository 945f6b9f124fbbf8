"""What a viewer must know to draw a scene as training did."""

from dataclasses import dataclass

BACKGROUNDS = {"black": (0.0, 0.0, 0.0), "white": (1.0, 1.0, 1.0), "grey": (0.1490, 0.1647, 0.2157)}


@dataclass(frozen=True)
class Look:
    antialiased: bool = False
    background: str = "black"
    """A name in `BACKGROUNDS`. Grey is ns-viewer's, for a run that was trained over random colours."""
    focal: float = 0.0
    """In pixels, of the renders that it was trained on; 0 if unknown. Training counts on their 0.3 px² of dilation."""
