"""Posing stills: the attempts, and what became of each still."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from hires_splat.prepare.database import Database
from hires_splat.prepare.mapping import Model, find_model, posed_places
from hires_splat.prepare.parallax import only_turns
from hires_splat.prepare.stills import Still, StillFiles

_FEWEST_FEATURES = 100
PLAIN = "too plain or blurred"
ALONE = "nothing in common with any other"
APART = "part of a group that is not linked to the posed ones"
UNSURE = "too little in common with the posed ones"


@dataclass(frozen=True)
class Posed:
    model: Model
    left_out: dict[Still, str]
    """With the reason."""
    only_turns: bool = False


def pose(stills: Sequence[Still], files: StillFiles, enough: float, needs_depth: bool) -> Posed:
    """If under the share `enough` is posed, some may be rolled, and features that turn with them get a try."""
    first = _attempt(stills, files, upright=True, needs_depth=needs_depth)
    unexplained = sum(reason != PLAIN for reason in first.left_out.values())
    if unexplained <= (1 - enough) * len(stills):
        return first
    print(f"Posed {first.model.num_reg_images()} of {len(stills)} so far. Trying again, in case some are rolled.")
    second = _attempt(stills, files, upright=False, needs_depth=needs_depth)
    return max(first, second, key=lambda each: each.model.num_reg_images())


def _attempt(stills: Sequence[Still], files: StillFiles, upright: bool, needs_depth: bool) -> Posed:
    folder = files.folder / ("upright" if upright else "rolled")
    database, stored = Database(folder / "database.db", stills, files.working_folder), folder / "model"
    if not stored.exists():
        database.find_features(upright)
        database.match()
        if needs_depth and only_turns(database):
            return Posed(Model(), {}, only_turns=True)
        (partial := folder / "partial").mkdir(exist_ok=True)
        find_model(database).write(partial)
        partial.rename(stored)
    model = Model(stored)
    return Posed(model, _reasons(database, posed_places(model)))


def _reasons(database: Database, posed: set[int]) -> dict[Still, str]:
    count, links = len(database.stills), np.array(list(database.overlaps()), int).reshape(-1, 2)
    groups = connected_components(coo_array((np.ones(len(links)), links.T), (count, count)), directed=False)[1]
    posed_groups, features = {groups[place] for place in posed}, database.feature_counts()

    def reason(place: int) -> str:
        if features[place] < _FEWEST_FEATURES:
            return PLAIN
        if place not in links:
            return ALONE
        return APART if posed and groups[place] not in posed_groups else UNSURE

    return {still: reason(place) for place, still in enumerate(database.stills) if place not in posed}
