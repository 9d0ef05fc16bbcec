"""The stances that best agree with each frame's fix and with the ties between frames.

Ties make frames fit each other to a pixel, and the fixes of many frames then place, turn and scale the whole
far better than one does. This is least squares by Gauss-Newton, with weights that give way to a bad fix or a
false tie.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from edge.geo.view import HEIGHT, YAW, carried, onto_ground

#: Slopes are measured by nudging each number of a stance in turn.
_NUDGE = 1e-5
_NUDGES = np.eye(9, 8, -1) * _NUDGE
#: A misfit of this many standard errors halves a weight.
_GIVES_WAY = 3.0
_QUARTER = math.pi / 2


@dataclass(frozen=True, eq=False)
class Network:
    """Frames' fixes as stances with their errors, and the ties between `pairs` of them."""

    fixes: np.ndarray  # (frames, 8)
    errors: np.ndarray  # (frames, 8)
    is_borrowed: np.ndarray  # (frames,): whether the heading may be quarter turns out
    pairs: np.ndarray  # (ties, 2), in order of the first
    rays: np.ndarray  # (ties, 2, points, 2)
    tie_errors: np.ndarray  # (ties,)

    def groups(self, is_true: np.ndarray | slice = slice(None)) -> np.ndarray:
        """For each frame, a number that it shares with all those that true ties lead to."""
        from scipy.sparse import csgraph, csr_array

        ones, others = self.pairs[is_true].T
        count = len(self.fixes)
        rows = np.searchsorted(ones, np.arange(count + 1))
        links = csr_array(
            (np.ones(len(ones)), others.astype(np.int32), rows.astype(np.int32)), (count, count)
        )
        return csgraph.connected_components(links, directed=False)[1]

    def headed(self, stances: np.ndarray, is_free: np.ndarray) -> np.ndarray:
        """The stances, with each borrowed heading replaced by what ties and the track make of it."""
        stances, turns, groups = stances.copy(), _turns_rad(self.rays), self.groups()
        is_sure = ~(self.is_borrowed & is_free)
        onward: list[list[tuple[int, float]]] = [[] for _ in stances]
        for (one, other), turn in zip(self.pairs.tolist(), turns.tolist(), strict=True):
            onward[one].append((other, -turn))
            onward[other].append((one, turn))
        adrift = np.setdiff1d(groups, groups[is_sure])
        reached = [*np.flatnonzero(is_sure), *np.unique(groups, return_index=True)[1][adrift]]
        is_sure[reached] = True
        for frame in reached:
            for other, turn in onward[frame]:
                if not is_sure[other]:
                    is_sure[other], stances[other, YAW] = True, stances[frame, YAW] + turn
                    reached.append(other)
        for group in np.intersect1d(adrift, groups[self.pairs[:, 0]]):
            stances[groups == group, YAW] += self._turn_of(stances, groups == group)
        return stances

    def improved(self, stances: np.ndarray, is_free: np.ndarray) -> Iterator[float]:
        """Move the free frames' stances, a step at a time. Yields each step's largest turn, in radians."""
        from scipy.sparse import bsr_array, linalg

        # The equations have a block of 8 by 8 for each free frame, and two for each tie between them.
        count, order = int(is_free.sum()), np.where(is_free, np.cumsum(is_free) - 1, -1)
        rows, columns = order[self.pairs][:, [0, 0, 1, 1]], order[self.pairs][:, [0, 1, 0, 1]]
        is_solved = (rows >= 0) & (columns >= 0)
        keys = np.r_[np.arange(count) * (count + 1), (rows * count + columns)[is_solved]]
        keys, slots = np.unique(keys, return_inverse=True)
        layout = keys % count, np.searchsorted(keys, np.arange(count + 1) * count)
        entries = (64 * slots[count:, None] + np.arange(64)).ravel()
        unknowns = (8 * self.pairs[..., None] + np.arange(8)).ravel()
        period = np.where(self.is_borrowed, _QUARTER, math.tau)
        for done in itertools.count():
            misfits, slopes = self._linearised(stances)
            # Every tie misfits at first. Only those that stand out from the rest can be false.
            sizes = np.sqrt(np.mean(misfits**2, axis=1))
            usual = _GIVES_WAY * max(1.0, float(np.median(sizes))) if done else np.inf
            weighted = slopes / (1 + (sizes / usual) ** 2)[:, None, None]
            products = (weighted @ slopes.transpose(0, 2, 1)).reshape(-1, 2, 8, 2, 8).swapaxes(2, 3)
            blocks = np.bincount(entries, products[is_solved.reshape(-1, 2, 2)].ravel(), 64 * len(keys))
            pull = np.bincount(unknowns, (weighted @ misfits[..., None]).ravel(), stances.size)

            away = stances - self.fixes
            away[:, YAW] = (away[:, YAW] + period / 2) % period - period / 2
            weights = 1 / (self.errors**2 + (away / _GIVES_WAY) ** 2)
            blocks[64 * slots[:count, None] + 9 * np.arange(8)] += weights[is_free]
            normal = bsr_array((blocks.reshape(-1, 8, 8), *layout)).tocsr().T
            solver = linalg.splu(normal, "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True})
            step = solver.solve(-(pull.reshape(-1, 8) + weights * away)[is_free].ravel()).reshape(-1, 8)
            # No step turns a frame by more than a quarter of a radian, or takes a quarter of its height.
            stride = max(
                np.abs(step[:, YAW:]).max(), np.abs(step[:, HEIGHT] / stances[is_free, HEIGHT]).max()
            )
            stances[is_free] += step / max(1, 4 * stride)
            yield stride

    def misfits(self, stances: np.ndarray) -> np.ndarray:
        """How far each tie's points land from where its second frame saw them, in its standard errors."""
        out, back = self._homographies(stances[:, None])
        return np.sqrt(np.mean(self._missed(back @ out)[:, 0] ** 2, axis=1))

    def _linearised(self, stances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each tie's misses, and their slopes in the 16 numbers of its two stances."""
        out, back = self._homographies(stances[:, None] + _NUDGES)
        missed = self._missed(np.concatenate([back[:, :1] @ out, back[:, 1:] @ out[:, :1]], axis=1))
        return missed[:, 0], (missed[:, 1:] - missed[:, :1]) * (1 / _NUDGE)

    def _homographies(self, stances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each tie, from its first frame to the ground and from there to its second."""
        # A nudge is lost in the rounding of a whole easting.
        ground = onto_ground(stances - self.fixes[0] * [1, 1, 0, 0, 0, 0, 0, 0])
        return ground[self.pairs[:, 0]], np.linalg.inv(ground)[self.pairs[:, 1]]

    def _missed(self, across: np.ndarray) -> np.ndarray:
        """For homographies (ties, n, 3, 3) between the frames, the misses (ties, n, 2 × points)."""
        ties, count = across.shape[:2]
        starts, ends = self._points
        landed = (across.reshape(ties, -1, 3) @ starts).reshape(ties, count, 3, -1)
        missed = (landed[:, :, :2] / landed[:, :, 2:]).reshape(ties, count, -1) - ends
        return missed / self.tie_errors[:, None, None]

    @cached_property
    def _points(self) -> tuple[np.ndarray, np.ndarray]:
        starts, ends = self.rays.transpose(1, 0, 3, 2)
        return np.concatenate([starts, np.ones_like(starts[:, :1])], axis=1), ends.reshape(len(ends), 1, -1)

    def _turn_of(self, stances: np.ndarray, members: np.ndarray) -> float:
        """How far to turn a group so that its pictures move the way that its GPS did."""
        within = members[self.pairs[:, 0]]
        pairs, level = self.pairs[within], stances * [0, 0, 1, 1, 0, 0, 0, 0]
        seen = carried(onto_ground(level)[pairs], self.rays[within]).mean(axis=2) @ [1j, 1]
        pictured, flown = seen[:, 0] - seen[:, 1], np.diff(self.fixes[pairs, :2] @ [1j, 1])[:, 0]
        by_tags = float(np.angle(np.exp(1j * (self.fixes[members, YAW] - stances[members, YAW])).sum()))
        if np.abs(pictured).sum() < 2 * self.errors[members, 0].mean():
            return by_tags
        return float(np.angle((flown * pictured.conj()).sum()))


def _turns_rad(rays: np.ndarray) -> np.ndarray:
    """How much further clockwise each tie's first frame faces than its second."""
    points = rays[..., 0] + 1j * rays[..., 1]
    points = points - points.mean(axis=-1, keepdims=True)
    return np.angle((points[:, 1] * points[:, 0].conj()).sum(axis=-1))
