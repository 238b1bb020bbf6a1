"""The path with the fewest links through a corridor, in linear time (Imai and Iri, 1986).

A link is extended while some line passes all the walls so far. When a wall cuts off even the
steepest such line, that line is the link. Its stretch from the opposite wall, which it last
touched, to the wall that it hits is a window: every path crosses it, so the next link starts there.

`floor` is the lower wall and `roof` the upper one negated, so swapping them turns the picture
upside down and each case is written once. This is plain Python that `machine` hands to numba.
"""

import math
from typing import Any

Numbers = Any  # an array when compiled, a list when interpreted
End = tuple[float, float, float]
"""An end link's slope (NaN if it is free), and its least and greatest value at the end vertex."""

LINK_FIELDS = 5
"""A point (x, y) on the link, its slope, and the x at which its window starts and stops."""


def push(hull_x: Numbers, hull_y: Numbers, head: int, end: int, x: float, y: float) -> int:
    """Add a point to the upper convex hull stored in [head, end); return the new end."""
    while end - head > 1:
        base_x, base_y = hull_x[end - 2], hull_y[end - 2]
        if hull_y[end - 1] - base_y > (y - base_y) * ((hull_x[end - 1] - base_x) / (x - base_x)):
            break
        end -= 1
    hull_x[end], hull_y[end] = x, y
    return end + 1


def tangent(
    hull_x: Numbers, hull_y: Numbers, head: int, end: int, x: float, y: float
) -> tuple[int, float]:
    """The hull point from which the line to (x, y) has the least slope, and that slope."""
    slope = (y - hull_y[head]) / (x - hull_x[head])
    while head + 1 < end:
        lesser = (y - hull_y[head + 1]) / (x - hull_x[head + 1])
        if lesser > slope:
            break
        head, slope = head + 1, lesser
    return head, slope


def slide(
    x: Numbers, floor: Numbers, roof: Numbers, at: int, slope: float, low: float, high: float
) -> tuple[int, float, float, int, int]:
    """Extend lines of one slope, valued in [low, high] at x[at], until none passes.

    Returns the vertex that stops them, what is left of the range, and the vertices that set it.
    """
    on_floor = on_roof = at
    for k in range(at, len(x)):
        rise = slope * (x[k] - x[at])
        least, most = floor[k] - rise, -roof[k] - rise
        if least > high or most < low:
            return k, low, high, on_floor, on_roof
        if least >= low:
            low, on_floor = least, k
        if most <= high:
            high, on_roof = most, k
    return len(x), low, high, on_floor, on_roof


def extend(
    x: Numbers,
    floor: Numbers,
    roof: Numbers,
    touched: int,
    k: int,
    hit_x: float,
    hit_y: float,
    hull_x: Numbers,
    hull_y: Numbers,
) -> tuple[int, float, int, float]:
    """The longest link across a window from roof vertex `touched` to a floor point before `k`.

    Returns the vertex that stops it, 1 if the floor does or -1 if the roof does, the vertex where
    it last touched the other wall, and its slope.
    """
    floor_head = 0
    floor_end = push(hull_x, hull_y, floor_head, floor_head, hit_x, hit_y)
    roof_head = roof_end = len(x) + 1
    for i in range(touched, k):
        roof_end = push(hull_x, hull_y, roof_head, roof_end, x[i], roof[i])
    # The highest line pivots on the floor's hull. The lowest, upside down, pivots on the roof's.
    rising = falling = math.inf
    on_floor = on_roof = k
    while k < len(x):
        here, bottom, top = x[k], floor[k], roof[k]
        highest = hull_y[floor_head] + rising * (here - hull_x[floor_head])
        lowest = hull_y[roof_head] + falling * (here - hull_x[roof_head])
        if bottom > highest:
            return k, 1.0, on_roof, rising
        if top > lowest:
            return k, -1.0, on_floor, -falling
        # A vertex that cuts neither extreme line can never matter to this link.
        lowers, lifts = -top < highest, -bottom < lowest
        if lowers:
            floor_head, rising = tangent(hull_x, hull_y, floor_head, floor_end, here, -top)
        if lifts:
            roof_head, falling = tangent(hull_x, hull_y, roof_head, roof_end, here, -bottom)
            floor_end, on_floor = push(hull_x, hull_y, floor_head, floor_end, here, bottom), k
        if lowers:
            roof_end, on_roof = push(hull_x, hull_y, roof_head, roof_end, here, top), k
        k += 1
    # The last link has room to spare: the lowest line bends least and starts soonest.
    return k, -1.0, on_floor, -falling


def fewest_links(
    x: Numbers,
    floor: Numbers,
    roof: Numbers,
    left: End,
    right: End,
    hull_x: Numbers,
    hull_y: Numbers,
    links: Numbers,
) -> int:
    """Write the links to `links` and count them, stopping at one more than it can hold.

    The walls must not cross. Each hull array is scratch space for 2 * len(x) + 2 numbers.
    """
    size, room = len(x), len(links) // LINK_FIELDS
    sign, touched, k, hit_x, hit_y = 1.0, 0, 1, x[0], floor[0]
    for count in range(room):
        sliding = count == 0 and not math.isnan(left[0])
        if sliding:
            point_x, slope = x[0], left[0]
            stop, low, high, on_floor, on_roof = slide(x, floor, roof, count, slope, *left[1:])
            if stop == 0:  # the end link is spent before the corridor starts
                continue
            if stop < size and floor[stop] - slope * (x[stop] - point_x) > high:
                wall, contact, point_y = 1.0, on_roof, high
            else:
                wall, contact, point_y = -1.0, on_floor, low if stop < size else (low + high) / 2
        else:
            stop, wall, contact, slope = extend(
                x, floor, roof, touched, k, hit_x, hit_y, hull_x, hull_y
            )
            point_x, point_y = x[contact], -roof[contact] if wall > 0 else floor[contact]
        done = stop == size and (math.isnan(right[0]) or (sliding and slope == right[0]))
        if stop == size and not done and not sliding:
            # The end link may be able to cross the window itself, and save this one.
            tail = sign * right[0]
            low, high = (right[1], right[2]) if sign > 0 else (-right[2], -right[1])
            low = max(low + tail * (x[k] - x[-1]), hit_y + tail * (x[k] - hit_x))
            high += tail * (x[k] - x[-1])
            for i in range(touched, k):
                high = min(high, tail * (x[k] - x[i]) - roof[i])
            reach, low, high, _, _ = slide(x, floor, roof, k, tail, low, high)
            if reach == size and low <= high:
                done, point_x, point_y, slope = True, x[k], (low + high) / 2, tail
        at = LINK_FIELDS * count
        links[at], links[at + 1], links[at + 2] = point_x, sign * point_y, sign * slope
        if stop == size:
            links[at + 3] = links[at + 4] = x[-1]
            return count + 1 if done else count + 2
        if wall < 0:
            floor, roof, sign, point_y, slope = roof, floor, -sign, -point_y, -slope
        touched, k = contact, stop
        clear = max(point_y + slope * (x[k - 1] - point_x) - floor[k - 1], 0.0)
        short = floor[k] - (point_y + slope * (x[k] - point_x))
        share = clear / (clear + short) if short > 0 else 1.0
        hit_x = min(x[k - 1] + share * (x[k] - x[k - 1]), math.nextafter(x[k], -math.inf))
        hit_y = point_y + slope * (hit_x - point_x)
        links[at + 3], links[at + 4] = x[touched], hit_x
    return room + 1
