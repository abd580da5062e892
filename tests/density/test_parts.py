"""The numerical parts against independent oracles."""

import numpy as np
import pytest
from cpm._density.cohort import learn_cohort
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, sparse, stats
from sklearn.gaussian_process.kernels import Matern

from cpm._density import Space, Tally
from cpm._density.genes import Panel
from cpm._density.mixture import Basis, Mixture
from cpm._density.observations import Observations
from cpm._density.profiles import denoise
from cpm._density.samples import fit_samples
from cpm._density.space import matern, squared_distances
from cpm._inputs.genes import merging
from tissue import Tissue

TISSUE = Tissue()


def summarise(counts, types, positions, genes):
    space = Space.place(types, positions)
    anchors, tally = space.assign(types, positions), Tally(space, genes)
    sizes = tally.add(sparse.csr_array(counts, dtype=np.float32), anchors)
    return tally.finish(space, anchors, sizes).merge_genes(merging(tally.genes, genes.max() + 1)), anchors


@pytest.fixture(scope="module")
def reference():
    cells = TISSUE.reference()
    types, positions = cells.obs["type"].cat.codes.to_numpy(int), cells.obs[["state"]].to_numpy()
    return cells, types, *summarise(cells.X, types, positions, np.arange(cells.n_vars))


@pytest.fixture(scope="module")
def mixture(reference):
    statistics = reference[2]
    bases = [Basis.of(statistics.space.anchors[part], statistics.n_cells[part]) for part in statistics.space.slices]
    return Mixture.of(statistics.space, statistics.n_cells, denoise(statistics), bases)


def test_the_kernel_is_scikit_learns():
    points = np.random.default_rng(0).normal(size=(20, 3))
    expected = 0.7 * Matern(1.5, nu=2.5)(points) + 0.3 * Matern(0.5, nu=2.5)(points)
    np.testing.assert_allclose(matern(squared_distances(points, points), ((0.7, 1.5), (0.3, 0.5))), expected, atol=1e-9)


@given(seed=st.integers(0, 1000))
def test_the_pass_matches_plain_sums_with_dropped_and_repeated_genes(seed):
    rng = np.random.default_rng(seed)
    counts, genes = rng.poisson(2, (60, 12)) + np.eye(60, 12), rng.permutation([-1, -1, 0, 0, 0, 1, 2, 3, 3, 4, 5, 6])
    statistics, anchors = summarise(counts, np.zeros(60, int), rng.normal(size=(60, 2)), genes)
    merged, sizes = counts @ (genes[:, None] == np.arange(7)), counts.sum(axis=1)
    members = np.eye(anchors.max() + 1)[anchors].T
    expected = (members @ merged / (members @ sizes)[:, None])[anchors] * sizes[:, None]
    np.testing.assert_allclose(statistics.sums, members @ merged)
    pearson = ((merged - expected) ** 2 / sizes[:, None]).sum(axis=0) / (60 - len(members))
    np.testing.assert_allclose(statistics.dispersions[0], pearson, rtol=1e-5)


@given(seed=st.integers(0, 1000), n_axes=st.integers(1, 4), scale=st.sampled_from([1e-6, 1, 1e6]))
def test_anchors_ignore_the_units_of_the_space(seed, n_axes, scale):
    points, types = np.random.default_rng(seed).normal(size=(150, n_axes)), np.zeros(150, int)
    moved = scale * (points + 100)
    np.testing.assert_array_equal(
        Space.place(types, points).assign(types, points), Space.place(types, moved).assign(types, moved)
    )


def test_a_small_type_leaves_the_others_anchors_alone():
    points, types = np.random.default_rng(0).normal(size=(403, 2)), np.repeat([0, 1], [400, 3])
    alone, together = Space.place(types[:400], points[:400]), Space.place(types, points)
    np.testing.assert_array_equal(together.anchors[together.slices[0]], alone.anchors)
    assert np.diff(together.starts).tolist() == [40, 1]


def test_denoised_profiles_are_much_closer_to_the_truth(reference):
    cells, types, statistics, anchors = reference
    members = np.eye(anchors.max() + 1)[anchors].T / statistics.n_cells[:, None]
    truth = members @ TISSUE.rates(types, cells.obs["state"].to_numpy())
    raw_error = np.mean((statistics.sums / statistics.n_cells[:, None] - truth) ** 2 / truth)
    assert np.mean((denoise(statistics).values - truth) ** 2 / truth) < raw_error / 3


def test_derivatives_match_finite_differences(mixture):
    rng, n = np.random.default_rng(0), len(mixture.type_of_parameter)
    parameters = rng.normal(0, 0.5, n)
    numeric = optimize.approx_fprime(parameters, lambda point: mixture.weights(point[None])[0], 1e-7)
    weights, step, gradient = mixture.weights(parameters[None]), rng.normal(size=n), rng.normal(size=len(numeric))
    np.testing.assert_allclose(mixture.push(weights, step[None])[0], numeric @ step, atol=1e-6)
    np.testing.assert_allclose(mixture.pull(weights, gradient[None])[0], gradient @ numeric, atol=1e-6)
    np.testing.assert_allclose(mixture.jacobian(weights)[0], numeric.T @ mixture.profiles, atol=1e-6)


def test_the_solver_reaches_the_optimum_that_scipy_finds(mixture):
    panel = Panel.choose(mixture)
    observations = Observations.of(TISSUE.cohort(6).X, panel, log_ratio=False)
    cohort, _, _, noise = learn_cohort(panel, observations, log_ratio=False)
    start = np.tile(cohort.prior.centre, (6, 1))
    ours = fit_samples(cohort, observations, start, noise, tolerance=1e-3, max_steps=200).parameters[0]
    (logs, *_), (pad, *_) = observations.logs(cohort.bias)

    def cost(point):
        """The last entry is the depth, which shifts the types' prior for free."""
        residuals = logs - np.log(mixture.weights(point[None, :-1])[0] @ mixture.profiles.astype(float) + pad)
        data = stats.t.logpdf(residuals / np.sqrt(0.7 * noise[0] * cohort.gene_variance), 4) / cohort.discount
        deviation, sd = point[:-1] - cohort.prior.centre, np.sqrt(cohort.prior.variance)
        types = stats.t.logpdf((deviation[:3] - point[-1]) / sd[:3], 2)
        return -data.sum() - types.sum() - stats.norm.logpdf(deviation[3:] / sd[3:]).sum()

    best = optimize.minimize(cost, np.append(start[0], 0))
    assert optimize.minimize_scalar(lambda depth: cost(np.append(ours, depth))).fun < best.fun + 0.02
