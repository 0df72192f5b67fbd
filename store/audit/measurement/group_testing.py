"""Finding which tool results are cleared, from how a token count moves when some are resized.

Resize a group of results. If the size after edits stays put, all of them are cleared; if it moves
as far as the size before edits, none is; otherwise the group is split. A right guess takes two
counts beyond the plain one. The search does no I/O: it yields what to count and is sent the count.
"""

from collections.abc import Callable, Generator, Hashable, Sequence
from typing import NamedTuple

# More than this for each result is no effect of the padding itself.
_MOST_TOKENS_EACH = 16


class Sizes(NamedTuple):
    before_edits: int
    after_edits: int


class DoubtfulResult(NamedTuple):
    position: int
    guessed_cleared: bool
    kind: Hashable  # Results of one kind are likely to be treated alike.
    directions: tuple[int, ...]  # 1 to pad it and -1 to trim it, the safer first.


class Trial(NamedTuple):
    positions: tuple[int, ...]
    direction: int  # As a suspect's, or double that for a larger change.


def search(
    suspects: Sequence[DoubtfulResult], plain: Sizes, *, twice: bool
) -> Generator[Trial, Sizes, dict[int, bool] | None]:
    """Whether each suspect is cleared, by position. None if one cannot be resized undisturbed."""
    found: dict[int, bool] = {}
    groups = _grouped(suspects, lambda each: (each.guessed_cleared, each.directions[0]))
    while groups:
        group = groups.pop()
        positions = tuple(each.position for each in group)
        # Alone, a result that padding pushes over a hidden threshold can still be trimmed.
        for direction in group[0].directions[: 1 if len(group) > 1 else None]:
            trial = Trial(positions, direction)
            cleared = _read(trial, plain, (yield trial))
            if twice and cleared is not None:
                # Padding that moves a threshold can free just what it added, but not at two sizes.
                trial = Trial(positions, 2 * direction)
                cleared = cleared if _read(trial, plain, (yield trial)) == cleared else None
            if cleared is not None:
                found |= dict.fromkeys(positions, cleared)
                break
        else:
            if len(group) == 1:
                return None
            groups += _split(group)
    return found


def _read(trial: Trial, plain: Sizes, sizes: Sizes) -> bool | None:
    """True if all are cleared, False if none is, and None if the count says neither."""
    sign = 1 if trial.direction > 0 else -1
    added = (sizes.before_edits - plain.before_edits) * sign
    kept = (sizes.after_edits - plain.after_edits) * sign
    members = len(trial.positions)
    # Less than a token each means that some member did not move, and the count says nothing of it.
    if not members <= added <= members * _MOST_TOKENS_EACH or kept not in (0, added):
        return None
    return kept == 0


def _split(group: list[DoubtfulResult]) -> list[list[DoubtfulResult]]:
    by_kind = _grouped(group, lambda each: each.kind)
    middle = len(group) // 2
    return by_kind if len(by_kind) > 1 else [group[:middle], group[middle:]]


def _grouped(
    suspects: Sequence[DoubtfulResult], key: Callable[[DoubtfulResult], Hashable]
) -> list[list[DoubtfulResult]]:
    groups: dict[Hashable, list[DoubtfulResult]] = {}
    for each in suspects:
        groups.setdefault(key(each), []).append(each)
    return list(groups.values())
