"""Where the photos could support far more Gaussians than the budget has, each one must earn its place."""

import math

import torch
from torch import nn

EVERY = 10
"""Steps."""
_FADING = 4.0  # In logits, over a whole run. Those that the photos need climb back far faster.
_MOST_STRETCH = 20.0
"""The longest axis over the middle one. Longer needles show as shards from aside, but edges need the shorter ones."""


@torch.no_grad()
def fade(parameters: nn.ParameterDict, share_of_run: float) -> None:
    """What no photo holds up is pruned in the end, and its place goes to where the error is."""
    parameters["opacities"].sub_(_FADING * share_of_run)


@torch.no_grad()
def blunt_needles(parameters: nn.ParameterDict) -> None:
    log_scales = parameters["scales"]
    middle = log_scales.sum(1) - log_scales.amax(1) - log_scales.amin(1)
    log_scales.clamp_(max=middle[:, None] + math.log(_MOST_STRETCH))
