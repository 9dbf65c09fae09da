"""Every path for equation (4) against the plain reference."""

import tracemalloc
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kbrl_stats.errors import InputError
from kbrl_stats.smoothing import kernel_weights, threads, tiles
from kbrl_stats.smoothing.balls import BallWeights
from kbrl_stats.smoothing.boxes import spatial_groups
from kbrl_stats.smoothing.categories import HEIGHT, CategoryWeights
from kbrl_stats.smoothing.gridded import GriddedWeights
from kbrl_stats.smoothing.kernel_weights import KernelScheme
from kbrl_stats.smoothing.kernels import KERNELS
from kbrl_stats.smoothing.nearest import nearest_rows
from kbrl_stats.smoothing.weights import Requirements
from kbrl_stats.smoothing.windows import WindowWeights
from tests import reference
from tests.samples import SHAPES, scatter

quick = settings(derandomize=True, deadline=None, max_examples=60, database=None)
shapes, seeds = st.sampled_from(SHAPES), st.integers(0, 2**32)


def assert_matches_reference(kernel, sources, queries, bandwidth, requirements, rng):
    bandwidth = np.full(sources.shape[1], bandwidth)
    weights = KernelScheme(kernel).weights(sources, queries, bandwidth, requirements)
    matrix = reference.weights(sources, queries, kernel, bandwidth)
    values = rng.uniform(-1, 1, (len(sources), 2))
    # Both sides round z, which a steep kernel magnifies by up to z·z′.
    allowed = weights.error + 1e-13 + 1e-16 / bandwidth.min() ** 2
    assert weights.error <= max(requirements.accuracy, 1e-12)
    assert np.abs(weights.apply(values) - matrix @ values).max() <= allowed
    assert np.abs(weights.apply(values[:, 0]) - matrix @ values[:, 0]).max() <= allowed
    loads = rng.uniform(-1, 1, (len(queries), 2))
    assert np.abs(weights.transpose(loads) - matrix.T @ loads).max() <= allowed * len(queries)
    if (sparse := weights.sparse()) is not None:
        assert np.abs(sparse.toarray() - matrix).max() <= allowed + requirements.accuracy
    return weights


@settings(quick, max_examples=200)
@given(
    kernel=st.sampled_from(list(reference.PROFILES)),
    dim=st.sampled_from([1, 1, 2, 3, 6]),
    count=st.sampled_from([1, 2, 30, 400, 1100]),
    bandwidth=st.sampled_from([1e-4, 0.003, 0.03, 0.2, 0.7, 50.0]),
    memory=st.sampled_from([0, 3e5, 1e9]),
    shape=shapes,
    query_shape=shapes,
    seed=seeds,
)
def test_the_chosen_path(kernel, dim, count, bandwidth, memory, shape, query_shape, seed):
    rng = np.random.default_rng(seed)
    sources, queries = scatter(shape, count, dim, rng), scatter(query_shape, 300, dim, rng)
    assert_matches_reference(
        kernel, sources, queries, bandwidth, Requirements(1e-12, 20, memory), rng
    )


@quick
@given(
    case=st.sampled_from(
        [("gaussian", 1, 0.01), ("gaussian", 1, 0.2), ("gaussian", 2, 0.15), ("gaussian", 3, 0.9)]
        + [(k, d, 0.15 * d) for k in ("uniform", "epanechnikov", "biweight") for d in (2, 3, 4)]
    ),
    accuracy=st.sampled_from([1e-6, 1e-12]),
    memory=st.sampled_from([0, 1e9]),
    shape=shapes,
    query_shape=shapes,
    seed=seeds,
)
def test_paths_that_pay_only_on_large_jobs(case, accuracy, memory, shape, query_shape, seed):
    (kernel, dim, bandwidth), rng = case, np.random.default_rng(seed)
    sources, queries = scatter(shape, 500, dim, rng), scatter(query_shape, 400, dim, rng)
    sources, queries = sources[sources[:, 0].argsort()], queries[queries[:, 0].argsort()]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kernel_weights, "tiles_cost", lambda spec: 1e30)
        requirements = Requirements(accuracy, 20, memory)
        weights = assert_matches_reference(kernel, sources, queries, bandwidth, requirements, rng)
    assert isinstance(weights, GriddedWeights if kernel == "gaussian" else BallWeights)


@pytest.mark.parametrize("dim", [1, 2])
def test_far_outliers_leave_the_gaussian_on_its_grid(dim, monkeypatch):
    monkeypatch.setattr(kernel_weights, "_WORTH_TRIMMING", 0)
    rng = np.random.default_rng(0)
    sources, queries = rng.random((2, 2000, dim))
    sources[:5], queries[:5] = 1e7 * rng.random((5, dim)), -1e7 * rng.random((5, dim))
    sources[5], queries[5] = 3, 3.1
    sources, queries = sources[sources[:, 0].argsort()], queries[queries[:, 0].argsort()]
    requirements = Requirements(1e-9, 20, 0)
    weights = assert_matches_reference("gaussian", sources, queries, 0.4, requirements, rng)
    assert isinstance(weights, GriddedWeights)
    assert len(weights.failed) < 50


@pytest.mark.parametrize("dim", [1, 2])
def test_heavy_tails_leave_the_gaussian_a_small_grid(dim):
    rng = np.random.default_rng(0)
    sources, queries = (rng.standard_cauchy((12_000, dim)) for _ in range(2))
    sources, queries = sources[sources[:, 0].argsort()], queries[queries[:, 0].argsort()]
    weights = KernelScheme("gaussian").weights(
        sources, queries, np.full(dim, 0.3), Requirements(1e-11, 20)
    )
    assert isinstance(weights, GriddedWeights)
    assert np.prod(weights._nodes) < (2e4, 1e6)[dim - 1]
    values = rng.uniform(-1, 1, len(sources))
    expected = reference.weights(sources, queries[::100], "gaussian", 0.3) @ values
    np.testing.assert_allclose(weights.apply(values)[::100], expected, atol=1e-9)


@pytest.mark.parametrize("count", [20, 700])
@pytest.mark.parametrize("profile", [lambda z: 1 / (1 + z**2), lambda z: np.maximum(2 - z, 0)])
def test_a_callable_kernel(profile, count):
    rng = np.random.default_rng(1)
    sources, queries = scatter("gap", count, 2, rng), scatter("outside", 300, 2, rng)
    assert_matches_reference(profile, sources, queries, 0.05, Requirements(memory=5e5), rng)


def test_a_kernel_with_negative_weights_is_refused():
    points = np.linspace(0, 1, 5)[:, None]
    with pytest.raises(InputError, match="non-negative"):
        KernelScheme(lambda z: 1 - z).weights(points, points, np.array([0.1]), Requirements())


@pytest.mark.parametrize("kernel", ["epanechnikov", "gaussian"])
def test_repeated_points_are_collapsed_without_changing_the_weights(kernel):
    rng = np.random.default_rng(2)
    sources, queries = (scatter("duplicates", 1200, 4, rng) for _ in range(2))
    assert_matches_reference(kernel, sources, queries, 0.4, Requirements(), rng)


@pytest.mark.parametrize("kernel", ["epanechnikov", "gaussian"])
def test_threads_change_nothing(kernel, monkeypatch):
    rng = np.random.default_rng(3)
    sources, queries, values = rng.random((3000, 2)), rng.random((3000, 2)), rng.random(3000)

    def product():
        bandwidth = np.full(2, 0.2 if kernel == "epanechnikov" else 0.004)
        weights = KernelScheme(kernel).weights(
            sources, queries, bandwidth, Requirements(1e-12, 20, 1e5)
        )
        return weights.apply(values), weights.transpose(values)

    alone = product()
    monkeypatch.setattr(threads, "_WORTH_THREADS", 0)
    monkeypatch.setattr("kbrl_stats.smoothing.stored._MANY", 0)
    monkeypatch.setattr(threads, "_allowed", lambda: 2)
    np.testing.assert_array_equal(product(), alone)


@pytest.mark.parametrize("kernel", list(reference.PROFILES))
def test_mass_is_the_kernel_sum(kernel):
    rng = np.random.default_rng(4)
    sources, queries = rng.random((2000, 1)), rng.uniform(-0.3, 1, (900, 1))
    z = np.abs(queries - sources.T) / 0.1
    phi = {"gaussian": np.exp(-(z**2) / 2), "exponential": np.exp(-z)}.get(kernel)
    expected = (reference.PROFILES[kernel](z) if phi is None else phi).sum(axis=1)
    weights = KernelScheme(kernel).weights(sources, queries, np.array([0.1]), Requirements())
    np.testing.assert_allclose(weights.mass, expected, rtol=1e-9)
    np.testing.assert_array_equal(weights.empty, expected == 0)


def test_nearest_rows_average_ties():
    rows = nearest_rows(np.array([[0.1], [0.3], [0.3], [0.9]]), np.array([[0.2], [0.8]]))
    np.testing.assert_allclose(rows.toarray(), [[1 / 3, 1 / 3, 1 / 3, 0], [0, 0, 0, 1]])


@pytest.mark.parametrize("memory", [0, 2e5, 1e9])
@pytest.mark.parametrize(("kernel", "bandwidth"), [("triangular", 0.02), ("gaussian", 0.002)])
@pytest.mark.parametrize("query_shape", ["uniform", "outside", "corners"])
def test_tiles_with_boxes_serve_any_subset_of_rows(kernel, bandwidth, memory, query_shape):
    rng = np.random.default_rng(5)
    sources, queries = rng.random((900, 2)), scatter(query_shape, 1500, 2, rng)
    if query_shape == "corners":  # one tile's box holds every sample, yet none is in reach
        sources[:850] = 0.5 + 0.01 * sources[:850]
        queries = np.where(queries < 0.5, queries / 10, 1 - queries / 10)
        queries[:4] = [[0.4, 0.4], [0.4, 0.6], [0.6, 0.4], [0.6, 0.6]]
    scale, requirements = np.full(2, 1 / bandwidth), Requirements(1e-12, 20, memory)
    geometry = tiles._Geometry(KERNELS[kernel], sources.T.copy(), queries, scale, 40.0)
    assert geometry.boxes is not None
    weights, values = tiles.TiledWeights(geometry, requirements.memory), rng.random(900)
    expected = reference.weights(sources, queries, kernel, bandwidth) @ values
    np.testing.assert_allclose(weights.apply(values), expected, atol=1e-9)
    for share in (0.01, 0.5):
        wanted, out = rng.random(1500) < share, np.full(1500, -1.0)
        weights.apply_where(values, wanted, out)
        np.testing.assert_allclose(out, np.where(wanted, expected, -1), atol=1e-9)


def test_a_recomputed_row_finds_its_nearest_sample_outside_the_first_radius():
    rng = np.random.default_rng(6)
    sources, queries = rng.random((900, 2)), rng.random((2000, 2))
    scale, values = np.full(2, 500.0), rng.random(900)
    geometry = tiles._Geometry(KERNELS["triangular"], sources.T.copy(), queries, scale, 40.0)
    geometry.groups = lambda: [np.arange(2000)]  # a tile whose box holds all the samples
    weights, out = tiles.TiledWeights(geometry, 0), np.zeros(2000)
    expected = reference.weights(sources, queries[:20], "triangular", 0.002) @ values
    for row in range(20):
        weights.apply_where(values, np.arange(2000) == row, out)
    np.testing.assert_allclose(out[:20], expected, atol=1e-12)


def test_weights_dropped_from_a_much_repeated_point_stay_within_the_error():
    sources = np.r_[[[0.0, 0.0, 0.0, 0.0]], np.tile([1.0, 0.0, 0.0, 0.0], (50_000, 1))]
    queries, values = np.zeros((30, 4)), sources[:, 0].copy()
    weights = KernelScheme("exponential").weights(
        sources, queries, np.full(4, 0.05), Requirements(1e-7)
    )
    far = 50_000 * np.exp(-20)
    assert np.abs(weights.apply(values) - far / (1 + far)).max() <= weights.error


@pytest.mark.parametrize("kernel", list(reference.PROFILES))
def test_a_vanishing_bandwidth_takes_the_nearest_sample(kernel):
    rng = np.random.default_rng(7)
    sources, queries, values = rng.random((300, 2)), rng.random((300, 2)), rng.random(300)
    weights = KernelScheme(kernel).weights(sources, queries, np.full(2, 1e-30), Requirements())
    np.testing.assert_allclose(weights.apply(values), nearest_rows(sources, queries) @ values)


def test_a_matrix_beyond_the_budget_is_not_kept():
    rng = np.random.default_rng(8)
    sources, queries = rng.random((200, 5)), rng.random((4000, 5))
    scheme, bandwidth, requirements = (
        KernelScheme("gaussian"),
        np.full(5, 0.3),
        Requirements(memory=1e6),
    )
    scheme.weights(sources, queries, bandwidth, requirements)  # compiles
    tracemalloc.start()
    weights = scheme.weights(sources, queries, bandwidth, requirements)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < requirements.memory + 100 * weights.shape[0]


def test_a_cluster_under_a_narrow_bandwidth_takes_the_linear_path():
    rng = np.random.default_rng(9)
    points = np.sort(np.r_[1e-4 * rng.random(1199), 1.0])[:, None]
    weights = assert_matches_reference("triangular", points, points, 2e-5, Requirements(), rng)
    assert isinstance(weights, WindowWeights)


@pytest.mark.parametrize("kernel", ["uniform", "epanechnikov", "biweight"])
def test_a_deep_tree_of_boxes_gives_the_rows_that_are_wanted(kernel):
    rng = np.random.default_rng(0)
    sources, queries, values = rng.random((400, 2)), rng.random((20_000, 2)), rng.normal(size=400)
    weights = BallWeights(KERNELS[kernel], sources, queries, np.full(2, 1 / 0.3), Requirements())
    wanted, found = queries.sum(axis=1) < 0.4, np.full(len(queries), 7.0)
    weights.apply_where(values, wanted, found)
    expected = reference.weights(sources, queries[wanted], kernel, 0.3) @ values
    np.testing.assert_allclose(found[wanted], expected, atol=1e-12)
    assert (found[~wanted] == 7).all()


def test_the_error_of_running_sums_allows_for_repeated_samples():
    rng = np.random.default_rng(0)
    sources, queries = scatter("duplicates", 10_000, 2, rng), rng.random((300, 2))
    kernel, values = KERNELS["epanechnikov"], np.cos(3 * sources[:, 0])
    weights = BallWeights(kernel, sources, queries, np.full(2, 1 / 0.3), Requirements(1e-6))
    expected = reference.weights(sources, queries, "epanechnikov", 0.3) @ values
    errors = np.delete(np.abs(weights.apply(values) - expected), weights.failed)
    assert errors.max() <= weights.error


@pytest.mark.parametrize("kernel", ["uniform", "epanechnikov", "biweight"])
def test_the_product_that_comes_with_the_mass_serves_only_its_own_vector(kernel):
    rng = np.random.default_rng(1)
    sources, queries, (first, other) = (
        rng.random((901, 3)),
        rng.random((333, 3)),
        rng.random((2, 901)),
    )
    requirements = Requirements(first=first)
    weights = BallWeights(KERNELS[kernel], sources, queries, np.full(3, 1 / 0.6), requirements)
    matrix = reference.weights(sources, queries, kernel, 0.6)
    for values in (first, other):
        np.testing.assert_allclose(weights.apply(values), matrix @ values, atol=1e-12)


@pytest.mark.parametrize("count", [1, 16, 17, 65, 1000])
@pytest.mark.parametrize("shape", ["uniform", "duplicates"])
def test_spatial_groups_hold_each_point_once_and_do_not_overlap(shape, count):
    points = scatter(shape, count, 2, np.random.default_rng(count))
    order, edges = spatial_groups(points, np.ones(2), 32)
    assert sorted(order) == list(range(count))
    groups = np.split(points[order], edges[1:-1])
    assert all(0 < len(group) <= 32 for group in groups)
    for first, second in combinations(groups, 2):
        assert (first.max(axis=0) <= second.min(axis=0)).any()


def with_categories(count, levels, numeric, rng):
    blocks = [HEIGHT * np.eye(each)[rng.integers(each, size=count)] for each in levels]
    return np.column_stack([blocks[0], rng.random((count, numeric)), *blocks[1:]])


@pytest.mark.parametrize("kernel", ["epanechnikov", "biweight"])
@pytest.mark.parametrize("between", [0.5, 1.0, 1.01, 1.5, 1e8])
@pytest.mark.parametrize(("levels", "numeric"), [([30], 1), ([6], 2), ([7, 5, 6], 1), ([9, 6], 0)])
def test_categories_cost_one_axis(levels, numeric, between, kernel):
    rng = np.random.default_rng(2)
    sources, queries = (with_categories(count, levels, numeric, rng) for count in (400, 200))
    sources = sources[sources[:, 1] == 0]  # a category that only queries have
    sources[:5] += 1e3  # absorbing states
    queries[:5] += 1e3
    bandwidth = np.r_[[between] * levels[0], [0.1] * numeric, [between] * sum(levels[1:])]
    weights = KernelScheme(kernel).weights(sources, queries, bandwidth, Requirements(1e-11))
    assert isinstance(weights, CategoryWeights) == (between < 1e8)
    matrix = reference.weights(sources, queries, kernel, bandwidth)
    values, loads = rng.uniform(-1, 1, len(sources)), rng.uniform(-1, 1, len(queries))
    np.testing.assert_allclose(weights.apply(values), matrix @ values, atol=1e-11)
    np.testing.assert_allclose(weights.transpose(loads), matrix.T @ loads, atol=1e-10)
    z = np.linalg.norm((queries[:, None] - sources) / bandwidth, axis=2)
    np.testing.assert_allclose(weights.mass, KERNELS[kernel](z).sum(axis=1), atol=1e-9)
