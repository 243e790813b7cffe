"""Lays boxes out in columns from left to right, after Sugiyama's method.

A column is a list of slots. A slot is a box or a dummy node, where long edges pass between
boxes. Long edges with one source, or one target, share their dummy nodes.
"""

from bisect import bisect_left, bisect_right, insort
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, count, pairwise
from random import Random
from statistics import fmean, median

import networkx as nx

Edge = tuple[int, int]
Columns = list[list[int]]
Neighbours = Sequence[Sequence[int]]

_MARGIN = 16
_COLUMN_GAP, _WIDEST_GAP = 44, 130
_BOX_GAP, _EDGE_GAP = 16, 10
_ROUNDS = 12
_EFFORT = 1500
"""Slots times starts, which bounds the time spent on crossings."""
_SWEEPS, _SIFTINGS, _MOST_STARTS, _REACH = 4, 4, 8, 24


@dataclass(frozen=True, slots=True)
class Place:
    """`y` is the middle, where edges arrive and leave. A dummy node has no height."""

    x: int
    y: int
    width: int
    height: int


@dataclass(frozen=True, slots=True)
class Layout:
    boxes: list[Place]
    routes: dict[Edge, list[Place]]
    """For each edge: its source, the dummy nodes that it takes, and its target."""
    width: int
    height: int
    crossings: int


def lay_out(sizes: Sequence[tuple[int, int]], edges: Sequence[Edge]) -> Layout:
    """Places boxes of these widths and heights. The edges join them by position."""
    column_of = _columns(len(sizes), edges)
    routes = _routes(edges, column_of)
    left: list[list[int]] = [[] for _ in column_of]
    right: list[list[int]] = [[] for _ in column_of]
    for a, b in sorted({link for route in routes.values() for link in pairwise(route)}):
        right[a].append(b)
        left[b].append(a)
    columns: Columns = [[] for _ in set(column_of)]
    for slot, column in enumerate(column_of):
        columns[column].append(slot)
    columns = _minimise_crossings(columns, left, right)

    heights = [height for _, height in sizes] + [0] * (len(column_of) - len(sizes))
    middles = _middles(columns, left, right, heights)
    places: dict[int, Place] = {}
    x = right_edge = _MARGIN
    for slots in columns:
        width = max(sizes[slot][0] for slot in slots if slot < len(sizes))
        places.update({slot: Place(x, middles[slot], width, heights[slot]) for slot in slots})
        # Steep edges get more room, so that they can be told apart.
        climb = max((abs(middles[a] - middles[b]) for a in slots for b in right[a]), default=0)
        right_edge = x + width
        x = right_edge + min(_COLUMN_GAP + climb // 10, _WIDEST_GAP)
    return Layout(
        [places[box] for box in range(len(sizes))],
        {edge: [places[slot] for slot in route] for edge, route in routes.items()},
        right_edge + _MARGIN,
        max((place.y + place.height // 2 for place in places.values()), default=0) + _MARGIN,
        _crossings(columns, right),
    )


def _columns(boxes: int, edges: Sequence[Edge]) -> list[int]:
    """Each box goes as far left as it can, then right wherever that shortens its edges."""
    graph: nx.DiGraph[int] = nx.DiGraph()
    graph.add_nodes_from(range(boxes))
    graph.add_edges_from(edges)
    generations = enumerate(nx.topological_generations(graph))
    column_of = {box: column for column, members in generations for box in members}
    for box in reversed(column_of):
        if len(graph.succ[box]) > len(graph.pred[box]):
            column_of[box] = min(column_of[later] for later in graph.succ[box]) - 1
    return [column_of[box] for box in range(boxes)]


def _routes(edges: Sequence[Edge], column_of: list[int]) -> dict[Edge, list[int]]:
    """The slots along each edge. The dummy nodes that this makes are added to `column_of`."""
    long = [(a, b) for a, b in edges if column_of[b] - column_of[a] > 1]
    leaving, arriving = Counter(a for a, _ in long), Counter(b for _, b in long)
    dummies: dict[tuple[str, int, int], int] = {}
    routes = {}
    for a, b in edges:
        bundle = ("from", a) if leaving[a] >= arriving[b] else ("to", b)
        route = [a]
        for column in range(column_of[a] + 1, column_of[b]):
            if (dummy := (*bundle, column)) not in dummies:
                dummies[dummy] = len(column_of)
                column_of.append(column)
            route.append(dummies[dummy])
        routes[a, b] = [*route, b]
    return routes


def _middles(
    columns: Columns, left: Neighbours, right: Neighbours, heights: list[int]
) -> list[int]:
    """Moves each slot towards its neighbours, again and again, keeping the order and the gaps."""

    def apart(a: int, b: int) -> float:
        return (heights[a] + heights[b]) / 2 + (_BOX_GAP if heights[a] or heights[b] else _EDGE_GAP)

    offsets = [
        list(accumulate((apart(*pair) for pair in pairwise(c)), initial=0.0)) for c in columns
    ]
    stacks = list(zip(columns, offsets, strict=True))
    y = [0.0] * len(heights)

    def target(slot: int, last_round: bool) -> tuple[float, float]:
        before, after = ([y[other] for other in side[slot]] for side in (left, right))
        if not (before or after):
            return y[slot], 0.01
        if not last_round:
            return fmean(before + after), len(before + after)
        # Lining up with one side straightens what the mean would leave slightly bent.
        edges = [y[other] for other in left[slot] if not heights[other]]
        return (median(edges), 8) if edges and not heights[slot] else (median(before or after), 1)

    for slots, stacked in stacks:
        for slot, offset in zip(slots, stacked, strict=True):
            y[slot] = offset - stacked[-1] / 2
    rounds = [(stacks + stacks[::-1], False)] * _ROUNDS + [(stacks + stacks[:1], True)]
    for sweep, last_round in rounds:
        for slots, stacked in sweep:
            targets = [target(slot, last_round) for slot in slots]
            for slot, middle in zip(slots, _isotonic(targets, stacked), strict=True):
                y[slot] = middle
    top = min((middle - height / 2 for middle, height in zip(y, heights, strict=True)), default=0)
    return [round(middle - top + _MARGIN) for middle in y]


def _isotonic(targets: Sequence[tuple[float, float]], offsets: Sequence[float]) -> list[float]:
    """The positions nearest these weighted targets that lie at least as far apart as the offsets.

    This is isotonic regression: slots that would overlap are pooled, and move as one.
    """
    pools: list[tuple[float, float, int]] = []
    for (wanted, weight), offset in zip(targets, offsets, strict=True):
        shift, size = wanted - offset, 1
        while pools and pools[-1][0] > shift:
            other, other_weight, other_size = pools.pop()
            shift = (shift * weight + other * other_weight) / (weight + other_weight)
            weight, size = weight + other_weight, size + other_size
        pools.append((shift, weight, size))
    shifts = (shift for shift, _, size in pools for _ in range(size))
    return [shift + offset for shift, offset in zip(shifts, offsets, strict=True)]


def _minimise_crossings(columns: Columns, left: Neighbours, right: Neighbours) -> Columns:
    """The best order found from the given one and from shuffled ones."""
    best, fewest = columns, _crossings(columns, right)
    shuffler = Random(0)  # The same graph always gives the same picture.
    for start in range(min(_MOST_STARTS, 1 + _EFFORT // (len(left) + 1))):
        trial = [shuffler.sample(c, len(c)) if start else list(c) for c in columns]
        place = _places(trial)
        for sweep in range(_SWEEPS + _SIFTINGS):
            if not fewest:
                return best
            forwards = (sweep + start) % 2 == 0
            for column in trial if forwards else reversed(trial):
                if sweep < _SWEEPS:
                    _sort(column, left if forwards else right, place)
                else:
                    _sift(column, (left, right), place)
            if (found := _crossings(trial, right)) < fewest:
                best, fewest = [list(column) for column in trial], found
    return best


def _crossings(columns: Columns, right: Neighbours) -> int:
    place, total = _places(columns), 0
    for column in columns:
        ends: list[int] = []
        for slot in column:
            for end in sorted(place[other] for other in right[slot]):
                total += len(ends) - bisect_right(ends, end)
                insort(ends, end)
    return total


def _places(columns: Columns) -> dict[int, int]:
    return {slot: place for column in columns for place, slot in enumerate(column)}


def _sort(column: list[int], side: Neighbours, place: dict[int, int]) -> None:
    """Sorts by the mean place of the neighbours. A slot that has none on this side stays put."""
    linked = [slot for slot in column if side[slot]]
    linked.sort(key=lambda slot: sum(place[other] for other in side[slot]) / len(side[slot]))
    moving = iter(linked)
    column[:] = [next(moving) if side[slot] else slot for slot in column]
    place.update(_places([column]))


def _sift(column: list[int], sides: Sequence[Neighbours], place: dict[int, int]) -> None:
    """Moves each slot in turn to the place nearby where its links cross the fewest."""
    ends = [{s: sorted(place[other] for other in side[s]) for s in column} for side in sides]

    def gains(slot: int, others: list[int], direction: int) -> Iterator[int]:
        """How many crossings have gone as the slot passes each of these, down (1) or up (-1)."""
        total = 0
        for other in others:
            for side in ends:
                own = side[slot]
                for end in side[other]:
                    total += len(own) - bisect_right(own, end) - bisect_left(own, end)
            yield direction * total

    for slot in list(column):
        here = column.index(slot)
        down = gains(slot, column[here + 1 : here + 1 + _REACH], 1)
        up = gains(slot, column[max(0, here - _REACH) : here][::-1], -1)
        moves = [*zip(down, count(here + 1)), *zip(up, count(here - 1, -1))]
        # A move that gains nothing is made too, since it may let a neighbouring column gain.
        gained, there = max(moves, default=(0, here))
        if gained >= 0:
            column.insert(there, column.pop(here))
    place.update(_places([column]))
