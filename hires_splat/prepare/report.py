"""Telling the user what was posed, what was not, and what to change."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path

from hires_splat.prepare.options import FEWEST_STILLS
from hires_splat.prepare.posing import PLAIN, Posed
from hires_splat.prepare.stills import Still
from splat_core.errors import UserError
from splat_core.progress import printable

_NAMED_STRETCHES = 6
_SMALL_SIDE = 160


def summary(stills: Sequence[Still], posed: Posed, noun: str) -> str:
    lines = [f"Posed {len(stills) - len(posed.left_out)} of {len(stills)} {noun}."]
    for reason in dict.fromkeys(posed.left_out.values()):
        failed = [posed.left_out.get(still) == reason for still in stills]
        lines.append(f"  {sum(failed)} left out, {reason}: {_stretches(stills, failed)}")
    return "\n".join(lines)


def full_list(posed: Posed, unreadable: Mapping[str, str]) -> str:
    reasons = {still.source: reason for still, reason in posed.left_out.items()} | dict(unreadable)
    return "".join(f"{source}\t{reason}\n" for source, reason in reasons.items())


def require_enough(source: Path, stills: Sequence[Still], posed: Posed, least_share: float, noun: str) -> None:
    if posed.only_turns:
        raise UserError(
            f"The camera in {source} only turns or zooms, or sees only what is flat or far away, so its {noun} tell "
            "nothing of depth. Walk around the subject, closer to it. To try all the same, add --least-posed 0."
        )
    count = len(stills) - len(posed.left_out)
    if count >= max(FEWEST_STILLS, least_share * len(stills)):
        return
    advice = ["Move slowly around a subject that keeps still, so that each part shows from several places."]
    if 2 * list(posed.left_out.values()).count(PLAIN) > len(posed.left_out):
        advice = ["Use more light, and keep things with texture in view."]
    if max(stills[0].width, stills[0].height) < _SMALL_SIDE:
        advice.append("Use a larger copy if there is one.")
    if count >= FEWEST_STILLS:
        kept = _stretches(stills, [still not in posed.left_out for still in stills])
        advice.append(f"To go on with the posed ones ({kept}), add --least-posed 0.")
    raise UserError(f"Too little of {source} can be posed. {summary(stills, posed, noun)}\n{' '.join(advice)}")


def _stretches(stills: Sequence[Still], is_meant: Sequence[bool]) -> str:
    runs = itertools.groupby(zip(is_meant, stills, strict=True), key=lambda each: each[0])
    sources = [[still.source for _, still in run] for meant, run in runs if meant]
    named = [" to ".join(dict.fromkeys([run[0], run[-1]])) for run in sources]
    return printable(", ".join(named[:_NAMED_STRETCHES])) + ", and more" * (len(named) > _NAMED_STRETCHES)
