"""Cubic interpolation between the rows of a table of convolutions."""

from positra.core.jit import kernel

Four = tuple[float, float, float, float]


@kernel
def cubic(position: float, n_rows: int) -> tuple[int, Four, Four]:
    """The first of the four rows around `position`, and their weights for the value and for its slope."""
    row = min(max(int(position) if position > 1 else 1, 1), n_rows - 3)
    b = position - row
    a, c, d = b + 1, b - 1, b - 2
    value = (-b * c * d * (1 / 6), a * c * d * 0.5, -a * b * d * 0.5, a * b * c * (1 / 6))
    square = b * b * 0.5
    return row - 1, value, (b - square - 1 / 3, 3 * square - 2 * b - 0.5, 1 + b - 3 * square, square - 1 / 6)
