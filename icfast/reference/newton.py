"""Newton's method with a line search, and the linear algebra it needs."""

from collections.abc import Callable, Iterable
from math import sqrt

Vector = list[float]
Matrix = list[list[float]]
Objective = Callable[[Vector], tuple[float, Vector, Matrix]]

MAX_ITERATIONS = 200
MAX_HALVINGS = 60


def dot(left: Iterable[float], right: Iterable[float]) -> float:
    return sum(x * y for x, y in zip(left, right, strict=False))


def maximise(objective: Objective, point: Vector) -> tuple[Vector, float, Matrix, int]:
    """The maximiser, the maximum, the inverse information there, and the steps taken.

    `objective` returns a value, its gradient, and the lower triangle of minus its Hessian.
    """
    value, gradient, information = objective(point)
    for iteration in range(MAX_ITERATIONS):
        factor, damped = _damped_cholesky(information)
        step = _solve(factor, gradient)
        # The squared distance to the maximum, in standard errors.
        if dot(gradient, step) < 1e-16 and not damped:
            units = [[float(i == j) for j in range(len(point))] for i in range(len(point))]
            return point, value, [_solve(factor, unit) for unit in units], iteration
        floor = value - 1e-12 * (1 + abs(value))  # the last steps gain less than the sum's rounding
        for _ in range(MAX_HALVINGS):
            trial = [x + dx for x, dx in zip(point, step, strict=True)]
            value, gradient, information = objective(trial)
            if value >= floor:
                break
            step = [dx / 2 for dx in step]
        else:
            break
        point = trial
    raise ArithmeticError("Newton's method found no maximum; icfast.fit can say why.")


def _damped_cholesky(matrix: Matrix) -> tuple[Matrix, bool]:
    """Factor the matrix, inflating its diagonal if need be: truncation spoils concavity."""
    for damping in (0.0, 1e-3, 1e-2, 0.1, 1.0, 10.0, 1e3, 1e6):
        if factor := _cholesky(matrix, damping):
            return factor, damping > 0
    raise ArithmeticError("The data do not determine every parameter; icfast.fit can say why.")


def _cholesky(matrix: Matrix, damping: float) -> Matrix | None:
    """The rows of the lower factor, or None if the matrix is not positive definite."""
    factor: Matrix = []
    for i, given in enumerate(matrix):
        row: Vector = []
        for j in range(i):
            row.append((given[j] - dot(row, factor[j])) / factor[j][j])
        pivot = given[i] + damping * abs(given[i]) - dot(row, row)
        if not pivot > 1e-13 * abs(given[i]):
            return None
        factor.append([*row, sqrt(pivot)])
    return factor


def _solve(factor: Matrix, target: Vector) -> Vector:
    solution: Vector = []
    for row, value in zip(factor, target, strict=True):
        solution.append((value - dot(row, solution)) / row[-1])
    for i in reversed(range(len(factor))):
        solution[i] /= factor[i][i]
        for j in range(i):
            solution[j] -= factor[i][j] * solution[i]
    return solution
