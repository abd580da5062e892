"""The numerical parts against independent oracles."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, sparse, stats
from sklearn.gaussian_process.kernels import Matern

from cpm._density import Labels, Space, Tally, constants, fit
from cpm._density.genes import Panel, _factors
from cpm._density.jacobian import Jacobian
from cpm._density.linalg import inverse
from cpm._density.mixture import Basis, Mixture
from cpm._density.newton import descend, sample_step
from cpm._density.objective import Objective, Point, Prediction
from cpm._density.observations import Observations
from cpm._density.occam import occam_gradient, occam_loss
from cpm._density.profiles import _negative_binomial, denoise
from cpm._density.sharpening import sharpened
from cpm._density.space import matern, squared_distances
from cpm._density.transfer import N_TRANSFERS, TRANSFERS
from cpm._inputs.genes import merging
from tissue import Tissue

TISSUE = Tissue()


def summarise(counts, types, positions, genes):
    space = Space.place(types, positions)
    labels, tally = Labels.of(space, types, positions, None, None), Tally(space, genes, 1, 0)
    sizes = tally.add(sparse.csr_array(counts, dtype=np.float32), labels)
    return tally.finish(space, labels, sizes).merge_genes(merging(tally.genes, genes.max() + 1)), labels.anchors


@pytest.fixture(scope="module")
def reference():
    cells = TISSUE.reference()
    types, positions = cells.obs["type"].cat.codes.to_numpy(int), cells.obs[["state"]].to_numpy()
    return cells, types, *summarise(cells.X, types, positions, np.arange(cells.n_vars))


@pytest.fixture(scope="module")
def panel(reference):
    statistics, space = reference[2], reference[2].space
    bases = [Basis.of(space.anchors[part], statistics.n_cells[part], 3) for part in space.slices]
    return Panel.choose(Mixture.of(space, statistics.n_cells, bases), denoise(statistics), TISSUE.var.index, None)


@pytest.fixture(scope="module")
def objective(panel):
    """The objective at the end of a fit of two batches."""
    bulk = np.vstack([TISSUE.cohort(4, seed).X for seed in (1, 2)])
    observations, expected = Observations.of(bulk, np.repeat([0, 1], 4), panel), np.zeros(panel.n_parameters)
    expected[3], expected[TRANSFERS] = -3, 0.5
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fit, "COHORT_TOLERANCE", 1e-3)
        cohort = fit.learn_cohort(panel, observations, expected)
    assert cohort.converged
    prediction = Prediction.at(cohort.point, panel, observations.batches)
    information = cohort.curvature.of_parameters
    return Objective(panel, observations, expected, np.ones(8), cohort.variances, cohort.point, prediction, information)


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
    profiles = denoise(statistics)
    values = profiles.values * np.repeat(profiles.type_sizes, np.diff(statistics.space.starts))[:, None]
    assert np.mean((values - truth) ** 2 / truth) < raw_error / 3


@given(seed=st.integers(0, 1000), level=st.sampled_from([0.1, 10, 1e7]))
def test_the_likelihood_of_a_types_counts_is_scipys_negative_binomial(seed, level):
    rng, shapes = np.random.default_rng(seed), [0.25, 2, 90.5]
    expected = level * rng.lognormal(size=(1, 50))
    observed = rng.poisson(expected * rng.lognormal(size=50)).astype(float)
    ours = np.array([_negative_binomial(observed, expected, shape) for shape in shapes])
    exact = np.array([stats.nbinom.logpmf(observed[0], shape, shape / (shape + expected[0])) for shape in shapes])
    np.testing.assert_allclose(ours - ours[0], exact - exact[0], atol=0.025)


@given(seed=st.integers(0, 1000))
def test_classes_of_genes_are_found_by_any_of_their_names(seed):
    kinds = {"RPL13A x": 0, "ENSG1 rps4x": 0, "RPLP0": 0, "mt-Co1": 1, "ß MT-ND1": 1, "MRPL12": 2, "RPS6KA1": 2, "": 2}
    names = np.random.default_rng(seed).permutation(list(kinds))
    classes = _factors(np.arange(1.0, 9), list(names))[3:]
    assert (classes > 0).tolist() == [[kinds[name] == kind for name in names] for kind in (0, 1)]


def fitted_logs(objective, point):
    """The model of docs/density.md, in double precision."""
    panel, parameters = objective.panel, point.parameters
    profiles = np.exp(panel.contrasts.strong + np.tensordot(parameters[0, TRANSFERS], panel.contrasts.weak, 1))
    gain = np.exp(point.bias[objective.batches] + parameters[:, panel.blocks.factors] @ panel.factors)
    return np.log(gain * (panel.mixture.weights(parameters) @ profiles) + objective.pseudocounts)


def test_derivatives_match_finite_differences(objective):
    rng, point, jacobian = np.random.default_rng(0), objective.point, Jacobian(objective)
    steps = 1e-6 * np.eye(point.parameters.shape[1])
    moved = [fitted_logs(objective, Point(point.parameters + step, point.centre, point.bias)) for step in steps]
    numeric = (np.stack(moved, axis=1) - fitted_logs(objective, point)[:, None]) / 1e-6
    step, errors = rng.normal(size=point.parameters.shape), rng.normal(size=objective.residuals.shape)
    step[:, TRANSFERS] = step[0, TRANSFERS]
    change, gradient = jacobian.times(step), jacobian.transposed_times(errors * objective.sensitivity)
    np.testing.assert_allclose(change * objective.sensitivity, np.einsum("spg,sp->sg", numeric, step), atol=1e-3)
    np.testing.assert_allclose(gradient, np.einsum("spg,sg->sp", numeric, errors), atol=1e-2)
    information = np.einsum("spg,sg,sqg->spq", numeric, objective.precision, numeric)
    np.testing.assert_allclose(jacobian.information(np.arange(len(information))), information, rtol=1e-2, atol=0.05)


@pytest.mark.parametrize(("stretch", "taken"), [(1, 1), (1.9, 0.95), (3.8, 0.95)])
def test_a_step_that_leaps_across_the_optimum_is_halved(objective, stretch, taken):
    panel, variances, start = objective.panel, objective.variances, objective.point.parameters.copy()
    start[:, panel.blocks.factors.start] += 0.03  # In the depth, the objective is all but a parabola.
    point = replace(objective.point, parameters=start)
    values = objective.observed - objective.pseudocounts
    observations = Observations(values, np.zeros((len(values), 1), np.float32), objective.batches, panel.baseline)
    prediction = Prediction.at(point, panel, objective.batches)
    there = Objective(panel, observations, objective.expected, objective.votes, variances, point, prediction)
    step = sample_step(there)
    stretched = replace(step, change=replace(step.change, parameters=stretch * step.change.parameters))
    np.testing.assert_allclose(descend(there, stretched)[0].parameters, start + taken * step.change.parameters)


def test_scipy_finds_no_better_point_than_the_solver(objective):
    point, variances, weights = objective.point, objective.variances, objective.panel.weights
    mixture = objective.panel.mixture
    n, freedom = point.parameters.shape[1] - N_TRANSFERS, constants.ERROR_FREEDOM

    def cost(move):
        """Move the first sample, all samples with their centre, and the bias along the first type's markers."""
        own, shared = np.pad(move[:n], (0, N_TRANSFERS)), np.pad(move[n:-1], (0, N_TRANSFERS))
        parameters = point.parameters + shared + np.outer(np.arange(8) == 0, own)
        centre, bias = point.centre + shared, point.bias + move[-1] * objective.panel.contrasts.strong[0] / 10
        residuals = np.log(objective.observed) - fitted_logs(objective, Point(parameters, centre, bias))
        genes = stats.t.logpdf(residuals, freedom, scale=np.sqrt(objective.noise_variance, dtype=float)).sum(axis=0)
        genes += stats.t.logpdf(bias, freedom, scale=np.sqrt(objective.bias_variance, dtype=float)).sum(axis=0)
        samples = stats.norm.logpdf(parameters, centre[objective.batches], np.sqrt(variances.local))
        centres = stats.norm.logpdf(centre, objective.expected, np.sqrt(variances.centre))
        logs = genes @ weights + samples.sum() + centres[0].sum() + centres[1, objective.panel.blocks.factors].sum()
        return occam_loss(mixture, mixture.weights(parameters), objective.known).sum() - logs

    start = np.zeros(2 * n + 1)
    assert cost(start) < optimize.minimize(cost, start, options={"maxiter": 15}).fun + 0.05


@given(seed=st.integers(0, 1000))
def test_the_occam_terms_have_the_gradient_of_their_loss(panel, seed):
    rng, mixture = np.random.default_rng(seed), panel.mixture
    point, known = rng.normal(0, 2, mixture.n_parameters), rng.random((1, mixture.n_parameters))
    numeric = optimize.approx_fprime(point, lambda at: occam_loss(mixture, mixture.weights(at[None]), known)[0])
    exact = occam_gradient(mixture, mixture.weights(point[None]), known)[0]
    np.testing.assert_allclose(exact, numeric, atol=1e-4)


@given(seed=st.integers(0, 1000), n=st.integers(1, 12))
def test_inverses_are_numpys_even_where_the_information_is_singular(seed, n):
    rng = np.random.default_rng(seed)
    slopes, precision = rng.normal(size=(3, n, 4)), rng.uniform(0.5, 2, (3, n))
    information = slopes @ slopes.swapaxes(1, 2)
    expected = np.linalg.inv(information + precision[..., None] * np.eye(n))
    np.testing.assert_allclose(inverse(information.astype(np.float32), precision), expected, atol=1e-3)


def test_sharpening_narrows_peaks_and_keeps_their_places_and_shares(reference, panel):
    mixture, space = panel.mixture, reference[2].space
    part, columns = space.slices[0], mixture.n_types + np.flatnonzero(mixture.type_of_shape == 0)
    x, design = space.anchors[part, 0], np.column_stack([mixture.bases[0], np.ones(len(mixture.bases[0]))])
    two_peaks = np.log(np.exp(-8 * (x + 1) ** 2) + 3 * np.exp(-8 * (x - 1) ** 2) + 1e-3)
    parameters = np.zeros((3, mixture.n_parameters))
    parameters[:, columns] = np.linalg.lstsq(design, np.column_stack([-4 * x**2, two_peaks, 0.3 * x]))[0][:-1].T
    weights = [mixture.weights(values) for values in (parameters, sharpened(parameters, mixture, space))]
    np.testing.assert_allclose(*map(mixture.per_type, weights))
    before, after = (values[:, part] / values[:, part].sum(axis=1, keepdims=True) for values in weights)
    assert after[0] @ x**2 < 0.7 * before[0] @ x**2
    assert abs(after[0] @ x - before[0] @ x) < 0.03
    assert abs(after[1, x < 0].sum() - before[1, x < 0].sum()) < 0.03
    assert np.abs(after[2] - before[2]).sum() < 0.005
