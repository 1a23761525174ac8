"""Use that halves in each half-life, in exact integers.

Rather than shrink the past, it weighs the present more: within a half-life H, the weight of a
moment rises from H to 2H, and at each multiple of H the sum is halved. So the result is the same
however often it is brought up to date.
"""


def advanced(total: int, held: int, start: int, end: int, half_life: int) -> int:
    """The sum at `end`, if `held` has been in use since `start`."""
    (first, begin), (last, finish) = divmod(start, half_life), divmod(end, half_life)
    if last > first:
        total = (total + held * (4 * half_life**2 - (half_life + begin) ** 2)) >> 1
        steady, begin = 3 * held * half_life**2, 0
        total = steady + ((total - steady) >> (last - first - 1))
    return total + held * ((half_life + finish) ** 2 - (half_life + begin) ** 2)


def weight(time: int, half_life: int) -> int:
    """What a thousandth that is used for a millisecond adds to the sum at that time."""
    return 2 * (half_life + time % half_life)
