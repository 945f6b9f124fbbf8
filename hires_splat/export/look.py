"""What a viewer must know to draw a scene as training did."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Look:
    antialiased: bool = False
    background: str = "black"
    """Or white."""
    focal: float = 0.0
    """In pixels, of the renders that it was trained on; 0 if unknown. Training counts on their 0.3 px² of dilation."""
