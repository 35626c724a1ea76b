"""The least cost that a surface's points reach, as the priors move between two or three corners.

A point's cost is linear in the priors, so its costs at the corners give its cost everywhere. Only
a vertex of the convex hull of those costs can be the cheapest point, and there are few vertices.
"""

from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np

from distroc.kernels.arrays import Array, Floats, Ints
from distroc.plot.downsample import reduce_blocks
from distroc.storage.tiling import CHUNK_CELLS
from distroc.surface.points import Points
from distroc.surface.sources.base import Source, batches

TIE = -1  # in place of a winner
_ROUNDING = 1e-10  # of the greatest cost; a smaller lead is a tie


@dataclass(frozen=True)
class Envelope:
    """The points of a surface that may be the cheapest at some mixture of the corners."""

    vertices: Floats  # (n_points, n_corners): each point's cost at each corner

    @classmethod
    def of(cls, source: Source, costs: Floats, corners: Floats) -> "Envelope":
        """Read a surface once. `costs` is (C, C), and `corners` holds priors, as (n_corners, C)."""
        support = source.metadata().support
        row_shares = corners / np.where(support > 0, support, 1)
        cell_costs = row_shares[:, :, None] * costs
        return cls(reduce_blocks(source, partial(_block_vertices, cell_costs), _hull_vertices))

    def at(self, mixtures: Floats) -> Floats:
        """Return the least cost at each mixture. They have the shape (n_mixtures, n_corners)."""
        step = max(CHUNK_CELLS // len(self.vertices), 1)
        parts = [
            (mixtures[start : start + step] @ self.vertices.T).min(axis=1)
            for start in range(0, len(mixtures), step)
        ]
        return np.concatenate(parts)

    def cost_curve(self) -> Floats:
        """Return the bends of the least cost between two corners, as (second's share, cost)."""
        hull = _hull(self.vertices)
        # An edge that faces the origin joins two points that cost the same at its normal.
        faces_origin = (hull.equations[:, :2] < 0).all(axis=1)
        normals = hull.equations[faces_origin, :2]
        mixtures = normals / normals.sum(axis=1, keepdims=True)
        first_ends = hull.simplices[faces_origin].min(axis=1)
        shares = np.append([0, 1], mixtures[:, 1])
        costs = np.append(self.vertices.min(axis=0), np.vecdot(mixtures, self.vertices[first_ends]))
        shares, order = np.unique(shares, return_index=True)
        return np.array([shares, costs[order]])


def _block_vertices(cell_costs: Floats, counts: Array, _: Points) -> Floats:
    """Price a block's points by `cell_costs`, of shape (n_corners, C, C), and keep their hull."""
    vertices = np.empty((0, len(cell_costs)))
    for _span, batch in batches(counts):
        vertices = _hull_vertices(vertices, np.tensordot(batch, cell_costs, ((0, 1), (1, 2))))
    return vertices


def _hull_vertices(*parts: Floats) -> Floats:
    """Join some points of shape (n_points, n_corners), and keep the vertices of their hull."""
    points = np.concatenate(parts)
    kept = _hull(points).vertices
    return np.asarray(points[kept[kept < len(points)]])


def _hull(points: Floats) -> Any:
    """Build the convex hull of the points, and of a few dearer ones that are numbered after them.

    Those give the hull a volume, which Qhull needs, even if the points are equal or in one plane.
    """
    from scipy.spatial import ConvexHull

    scaled = (points - points.min(axis=0)) / (np.ptp(points, axis=0).max() or 1)
    dearer = scaled[0] + np.eye(points.shape[1])
    return ConvexHull(np.concatenate([scaled, dearer]))


def leads_of(costs: Floats) -> Floats:
    """Return by how much each model beats the best other, from costs of shape (n_models, n).

    The lead is negative where another model is cheaper, and 0 where it differs only by rounding.
    """
    least, second = np.sort(costs, axis=0)[:2]
    leads = np.where(costs == least, second, least) - costs
    return np.where(abs(leads) > _ROUNDING * abs(costs).max(), leads, 0.0)


def winners_of(leads: Floats) -> Ints:
    """Return the model that leads in each column, or `TIE`."""
    return np.where(leads.max(axis=0) > 0, leads.argmax(axis=0), TIE)


def winning_ranges(curves: list[Floats]) -> tuple[Floats, Ints]:
    """Cut 0 to 1 where the cheapest cost curve changes. Return n + 1 edges, and n winners."""

    def costs_at(shares: Floats) -> Floats:
        return np.array([np.interp(shares, *curve) for curve in curves])

    # Between two bends all curves are straight, so each pair of them crosses at most once.
    bends = np.unique(np.concatenate([shares for shares, _ in curves]))
    cuts = [bends]
    for first, second in combinations(costs_at(bends), 2):
        gaps = first - second
        crossed = np.flatnonzero(np.sign(gaps[:-1]) * np.sign(gaps[1:]) < 0)
        fractions = gaps[crossed] / (gaps[crossed] - gaps[crossed + 1])
        cuts.append(bends[crossed] + fractions * np.diff(bends)[crossed])
    edges = np.unique(np.concatenate(cuts).round(10))  # so that rounding makes no range of its own
    winners = winners_of(leads_of(costs_at(edges[:-1] / 2 + edges[1:] / 2)))
    starts = np.flatnonzero(np.append(True, winners[1:] != winners[:-1]))
    return np.append(edges[starts], 1), winners[starts]
