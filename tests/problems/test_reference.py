import numpy as np
import pytest

from kbrl_stats.problems.model import Model
from kbrl_stats.problems.reference import CubeGrid, Interpolant, simulated_models


@pytest.mark.parametrize("dim", [1, 2, 4])
def test_an_interpolant_is_the_product_with_the_basis(dim):
    grid, rng = CubeGrid(3, dim), np.random.default_rng(0)
    values = rng.normal(size=(len(grid.nodes), 3))
    points = np.vstack([grid.nodes, rng.uniform(-0.2, 1.2, (50, dim))])
    found = Interpolant(grid, values)(points)
    np.testing.assert_allclose(found, grid.basis(points) @ values, atol=1e-14)
    np.testing.assert_allclose(found[: len(values)], values, atol=1e-14)
    scale, shift = rng.random((2, dim))
    moved = Interpolant(grid, values, scale, shift)(points)
    np.testing.assert_allclose(moved, grid.basis(points * scale + shift) @ values, atol=1e-14)


def test_a_simulated_backup_is_that_of_any_model():
    def draw(points, action, rng):
        return points[:, action] ** 2, rng.random(points.shape) * points, points[:, 0] < 0.9

    model, rng = simulated_models(draw, 2, 2, 0.7, 4, 16)[0], np.random.default_rng(0)
    values, points = rng.normal(size=len(model.nodes)), rng.random((30, 2))
    plain = Model.target_mean(model, values)(points)
    np.testing.assert_allclose(model.target_mean(values)(points), plain, atol=1e-14)
