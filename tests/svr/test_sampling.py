import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cpm._stats.partition import partition
from cpm._svr import Settings, choose_landmarks
from cpm._svr._sampling import draw_subsets

sizes = st.lists(st.integers(1, 150), min_size=1, max_size=6)
dimensions = st.sampled_from([1, 2, 3, 4, 50])


def space(sizes, n_dimensions, decimals=6):
    rng = np.random.default_rng(0)
    types = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    return types, rng.normal(size=(len(types), n_dimensions)).round(decimals), rng


@given(st.integers(1, 200), dimensions, st.integers(1, 40), st.sampled_from([-2, 0, 6]))
def test_a_partition_holds_every_cell_once(n_cells, n_dimensions, n_regions, decimals):
    regions = partition(space([n_cells], n_dimensions, decimals)[1], n_regions)
    assert all(map(len, regions))
    assert sorted(np.concatenate(regions)) == list(range(n_cells))


def test_the_grid_is_regular_and_ignores_constant_axes():
    positions = np.column_stack([[0, 0.1, 0.2, 0.3, 0.55, 1], np.ones(6)])
    assert [list(region) for region in partition(positions, 4)] == [[0, 1, 2], [3], [4], [5]]


@given(sizes, dimensions, st.integers(1, 12))
def test_subsets_take_distinct_regions_and_their_least_used_cells(sizes, n_dimensions, per_type):
    types, positions, rng = space(sizes, n_dimensions)
    subsets = draw_subsets(types, positions, per_type, Settings(), rng)
    assert (types[subsets] == np.sort(types[subsets[0]])).all()
    uses = np.bincount(subsets.ravel(), minlength=len(types))
    for code, size in enumerate(sizes):
        rows = np.flatnonzero(types == code)
        regions = [rows[region] for region in partition(positions[rows], max(per_type, size / 10))]
        assert (types[subsets[0]] == code).sum() == min(per_type, len(regions))
        for region in regions:
            assert np.isin(subsets, region).sum(axis=1).max() <= 1
            assert np.ptp(uses[region]) <= 1


def test_subsets_are_uniform_over_the_space():
    positions = np.r_[np.linspace(0, 0.09, 91), np.linspace(0.15, 1, 9)][:, None]
    subsets = draw_subsets(np.zeros(100, int), positions, 2, Settings(), np.random.default_rng(0))
    assert len(subsets) == 5 * 10 * 91 / 2
    np.testing.assert_allclose(np.histogram(positions[subsets], 10)[0] / subsets.size, 0.1, atol=0.015)


@given(sizes, dimensions, st.integers(2, 300), st.sampled_from([-2, 6]))
def test_landmarks_are_shared_equally_among_types(sizes, n_dimensions, n_landmarks, decimals):
    types, positions, rng = space(sizes, n_dimensions, decimals)
    rows = choose_landmarks(types, positions, Settings(n_landmarks=n_landmarks), rng)
    assert (np.diff(rows) > 0).all()
    assert len(rows) == min(len(types), max(n_landmarks, len(sizes)))
    counts = np.bincount(types[rows], minlength=len(sizes))
    assert ((counts == sizes) | (counts >= max(1, counts.max() - 1))).all()


@pytest.mark.parametrize("n_dimensions", [1, 2, 50])
def test_landmarks_favour_space_over_density(n_dimensions):
    types, positions, rng = space([20_000], n_dimensions)
    crowded = np.arange(20_000) >= 2000
    positions[crowded] *= 0.01
    rows = choose_landmarks(types, positions, Settings(n_landmarks=200), rng)
    assert 0 < crowded[rows].mean() < 0.2
