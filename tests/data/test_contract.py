"""What every estimator's model must offer, whatever it stores."""

from functools import partial

import numpy as np
import pytest

from cpm._methods import METHODS
from cpm._model import CellGroups, FractionModel, ScoreModel
from cpm._results.storage import read_result
from tl.planted import fitted_pbmc


def result_of(method):
    return read_result(fitted_pbmc(method, relative=True)[0], "cpm")


def by_type(result):
    return CellGroups(result.cells.types, result.cells.positions, result.cells.types, len(result.cells.groups))


@pytest.mark.parametrize("method", METHODS)
def test_a_model_is_of_one_kind_and_its_bounds_hold_its_values(method):
    result, samples = result_of(method), np.arange(3)
    model, cells = result.model, by_type(result)
    assert isinstance(model, FractionModel) != isinstance(model, ScoreModel)
    if isinstance(model, ScoreModel):
        lower, upper = model.score_bounds(cells, samples, 0.9)
    else:
        lower, upper = model.fold_change_bounds(cells, samples, result.controls, 0.9)
    values = result.aggregate(cells.groups, cells.n_groups, samples)
    assert ((lower < values) & (values < upper)).all()


def test_fractions_and_expression_add_up_over_groups():
    result, samples, genes = result_of("density"), np.arange(3), np.arange(5)
    model, cells = result.model, by_type(result)
    sums = partial(result.sums, samples=samples)
    np.testing.assert_array_equal(model.cells_per_type(), cells.sizes)
    np.testing.assert_allclose(model.type_fractions(samples), sums(cells.groups.copy(), cells.n_groups).T, atol=1e-5)

    all_but_the_first = cells._replace(groups=cells.groups - 1, n_groups=cells.n_groups - 1)
    fractions, parts, totals = model.group_expression(all_but_the_first, sums, samples, genes)
    np.testing.assert_allclose(fractions, np.roll(model.type_fractions(samples), -1, axis=1), atol=1e-5)
    np.testing.assert_allclose(parts.sum(axis=1), totals[:, genes], rtol=1e-4)
