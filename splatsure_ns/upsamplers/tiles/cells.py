"""The grid on which parts of a photo are selected and remembered by the cache."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from splatsure_ns.upsamplers.tiles.tiling import align

Cells: TypeAlias = Bool[np.ndarray, "rows columns"]

# Planning takes the fifth power of this.
_MOST_CELLS_PER_SIDE = 24


@dataclass(frozen=True)
class Grid:
    height: int
    width: int

    @property
    def cell(self) -> int:
        """A cell's side in photo pixels. The last row and column may be cut short."""
        return align(-(-max(self.height, self.width) // _MOST_CELLS_PER_SIDE))

    def filled(self, value: bool) -> Cells:
        return np.full((-(-self.height // self.cell), -(-self.width // self.cell)), value)

    def sums(self, values: Float[Tensor, "height width"]) -> Float[np.ndarray, "rows columns"]:
        rows = np.add.reduceat(values.detach().cpu().double().numpy(), range(0, self.height, self.cell), axis=0)
        return np.add.reduceat(rows, range(0, self.width, self.cell), axis=1)

    def pixel_mask(self, cells: Cells, scale: int) -> Bool[Tensor, "scaled_height scaled_width"]:
        side = self.cell * scale
        mask = cells.repeat(side, axis=1)[:, : self.width * scale].repeat(side, axis=0)[: self.height * scale]
        return torch.from_numpy(mask)
