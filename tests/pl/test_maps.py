from itertools import combinations

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text

import cpm
from cpm.pl import _plane
from tissue import Tissue, fitted
from tl.planted import fitted_pbmc, planted

AWKWARD = ["_hidden", r"$\notmath$", "a very long name " * 12 + "end"]


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def random_map(n_samples, n_dimensions=2):
    rng = np.random.default_rng(0)
    annotations = {"arm": np.resize(["y", "x"], n_samples), "dose": rng.normal(size=n_samples)}
    annotations["tube"] = [f"tube {number}" for number in range(n_samples)]
    values = rng.normal(size=(60, n_samples))
    return planted(values, rng.random((60, n_dimensions)), list("ABC") * 20, annotations)[0], values


def test_embedding_draws_each_sample_on_one_diverging_scale():
    adata, values = random_map(3)
    axes = cpm.pl.embedding(adata, "state", samples=["s0002", "s0000"])
    for ax, column in zip(axes, (2, 0), strict=True):
        points = ax.collections[0]
        np.testing.assert_allclose(points.get_offsets(), adata.obsm["X_state"])
        np.testing.assert_allclose(points.get_array(), values[:, column], rtol=1e-6)
        assert (ax.get_title(), ax.get_xlabel()) == (f"s000{column}", "state 1")
        assert points.get_rasterized()
        assert points.norm is axes[0].collections[0].norm
    assert (points.norm.vmin, points.cmap.name) == (-points.norm.vmax, "RdBu_r")
    assert axes[0].figure.axes[-1].get_ylabel() == "Abundance (score)"


def test_states_that_all_but_vanish_do_not_bleach_the_gains():
    tissue = Tissue(n_types=1)
    adata = fitted(tissue.reference(), tissue.bulk(np.ones((4, 1)), [[-30], [-30], [30], [30]]))
    points = cpm.pl.embedding(adata, "state,state", samples=["s0"]).collections[0]
    assert points.get_array().min() < -4
    assert (points.norm.vmin, points.norm.vmax) == (-3, 3)


def test_an_atlas_is_thinned_but_keeps_its_rare_types(monkeypatch):
    monkeypatch.setattr(_plane, "_MAX_POINTS", 100)
    monkeypatch.setattr(_plane, "_MIN_POINTS_OF_TYPE", 20)
    positions = np.column_stack([np.arange(400), np.random.default_rng(0).random(400)])
    adata = planted(np.outer(np.arange(400.0), [1, 2]), positions, ["rare"] * 12 + ["common"] * 388, {})[0]
    (points,) = cpm.pl.embedding(adata, "state", samples=["s0001"]).collections
    cells = points.get_offsets()[:, 0]
    assert ((cells < 12).sum(), (cells >= 12).sum()) == (12, 97)
    np.testing.assert_allclose(points.get_array(), 2 * cells, rtol=1e-6)


def test_fractions_get_a_sequential_scale_on_the_umap():
    adata, bulk = fitted_pbmc()
    points = cpm.pl.embedding(adata, samples=bulk.obs_names[0], compare=False).collections[0]
    np.testing.assert_allclose(points.get_offsets(), adata.obsm["X_umap"])
    assert (points.norm.vmin, points.cmap.name) == (0, "viridis")


def test_fractions_are_compared_so_that_a_rare_type_does_not_take_the_scale():
    adata, bulk = fitted_pbmc()
    values = cpm.get.abundance(adata)
    control = values.loc[:, bulk.obs["group"] == "control"].mean(axis=1)
    points = cpm.pl.embedding(adata, average="group")[0].collections[0]
    np.testing.assert_allclose(points.get_array(), np.log2(control / values.mean(axis=1)), atol=1e-4)
    assert points.norm.vmin == -points.norm.vmax

    whole, within = (cpm.pl.embedding(adata, within=within).collections[0].get_array() for within in (None, "type"))
    np.testing.assert_allclose(whole, within)
    scaled = cpm.pl.embedding(adata, average="group", vmax=0.01)[0].collections[0]
    np.testing.assert_allclose(scaled.get_array(), control, rtol=1e-4)


def test_types_that_share_a_state_space_are_set_side_by_side():
    rng, types = np.random.default_rng(0), np.arange(1200) % 12
    positions = rng.normal(size=(1200, 2))
    adata, _ = planted(positions[:, :1], positions, types)
    ax = cpm.pl.embedding(adata)
    points = np.asarray(ax.collections[0].get_offsets())
    np.testing.assert_allclose(ax.collections[0].get_array(), positions[:, 0], rtol=1e-6)
    tiles = {text.get_text(): np.floor(text.get_position()) for text in ax.texts}
    assert len(set(map(tuple, tiles.values()))) == 12
    for code in range(12):
        assert (np.floor(points[types == code]) == tiles[str(code)]).all()
        assert np.corrcoef(points[types == code, 0], positions[types == code, 0])[0, 1] > 0.99

    # A plane that was asked for, one type, and types that lie apart keep their coordinates.
    asked = cpm.pl.embedding(adata, "state")
    np.testing.assert_allclose(asked.collections[0].get_offsets(), positions)
    asked.figure.canvas.draw()
    assert not any(a.overlaps(b) for a, b in combinations(map(Text.get_window_extent, asked.texts), 2))
    np.testing.assert_allclose(cpm.pl.embedding(adata, groups=[3]).collections[0].get_offsets(), positions[types == 3])
    apart = positions + 10 * types[:, None]
    ax = cpm.pl.embedding(planted(positions[:, :1], apart, types)[0])
    np.testing.assert_allclose(ax.collections[0].get_offsets(), apart)


def test_a_type_of_tiny_coordinates_is_not_a_dot_in_another():
    types = np.arange(400) % 2
    positions = np.random.default_rng(0).normal(size=(400, 2)) * np.where(types, 0.01, 5)[:, None]
    points = np.asarray(cpm.pl.embedding(planted(positions[:, :1], positions, types)[0]).collections[0].get_offsets())
    np.testing.assert_allclose(np.ptp(points[types == 0], axis=0), np.ptp(points[types == 1], axis=0))


def test_types_are_named_on_their_own_cells_and_clear_of_each_other():
    adata, _ = planted(np.ones((30, 1)), np.tile(np.arange(10).repeat(3)[:, None], 2), AWKWARD * 10)
    ax = cpm.pl.embedding(adata, "state")
    ax.figure.canvas.draw()
    assert {text.get_text() for text in ax.texts} > {"_hidden", r"\$\notmath\$"}
    assert {text.xy for text in ax.texts} == {(4, 4)}
    assert not any(a.overlaps(b) for a, b in combinations([Text.get_window_extent(text) for text in ax.texts], 2))
    assert not cpm.pl.embedding(adata, "state", labels=False).texts


def test_many_samples_are_averaged_without_obsm():
    adata, values = random_map(10_000)
    del adata.obsm["cpm"]
    ax = cpm.pl.embedding(adata, groups="B")
    assert ax.get_title() == "Mean of 10,000 samples"
    np.testing.assert_allclose(ax.collections[0].get_array(), values[1::3].mean(axis=1), atol=1e-6)
    x, _ = cpm.pl.embedding(adata, average="arm")
    np.testing.assert_allclose(x.collections[0].get_array(), values[:, 1::2].mean(axis=1), atol=1e-6)


def test_controls_stay_out_of_the_default_mean():
    adata, bulk = fitted_pbmc("svr", relative=True)
    expected = adata.obsm["cpm"].loc[:, bulk.obs["group"] == "treated"].mean(axis=1)
    np.testing.assert_allclose(cpm.pl.embedding(adata).collections[0].get_array(), expected, atol=1e-6)


@pytest.mark.parametrize("basis", ["state", "turned"])
def test_a_surface_follows_the_cells_and_stays_among_them(basis):
    rng = np.random.default_rng(0)
    angles, radii = rng.uniform(0, 2 * np.pi, 1500), rng.uniform(0.7, 1, 1500)
    ring = radii[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
    adata, _ = planted(ring[:, :1], ring)
    adata.obsm["turned"] = ring[:, ::-1]
    mesh = cpm.pl.embedding(adata, basis, surface=True).collections[0]
    corners, image = mesh.get_coordinates(), mesh.get_array()
    centres = (corners[1:, 1:] + corners[:-1, :-1]) / 2
    radius = np.linalg.norm(centres, axis=-1)
    assert image.mask[(radius < 0.62) | (radius > 1.08)].all()
    assert image.mask[(radius > 0.75) & (radius < 0.95)].mean() < 0.01
    assert np.abs(image - centres[..., int(basis == "turned")]).max() < 0.1


def test_few_samples_are_lines_through_their_bins():
    adata, _ = random_map(3, 1)
    axes = cpm.pl.trajectory(adata, groups=["C", "A"], n_bins=4)
    for ax, group in zip(axes, "CA", strict=True):
        expected = cpm.get.bins(adata, group=group, n_bins=4)
        np.testing.assert_allclose([line.get_ydata() for line in ax.lines[:3]], expected)
        np.testing.assert_allclose(ax.lines[0].get_xdata(), expected.columns)
    assert axes[0].get_ylim() == axes[1].get_ylim()


def test_many_samples_are_a_sorted_heatmap_with_gaps_for_empty_bins():
    adata, _ = random_map(200, 1)
    axes = cpm.pl.trajectory(adata, by="dose", n_bins=30)
    expected = cpm.get.bins(adata, group="A", n_bins=30).iloc[adata.uns["cpm"]["annotations"]["dose"].argsort()]
    assert expected.isna().any(axis=None)
    np.testing.assert_allclose(axes[0].collections[0].get_array().filled(np.nan), expected)
    assert len({id(ax.collections[0].norm) for ax in axes}) == 1


def test_lines_by_group_add_each_group_s_mean():
    adata, _ = random_map(20, 1)
    ax = cpm.pl.trajectory(adata, groups="A", by="arm", kind="lines", n_bins=3)
    np.testing.assert_allclose(ax.lines[0].get_ydata(), cpm.get.bins(adata, group="A", n_bins=3)[1::2].mean())
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["x", "y"]
    assert len(ax.collections[0].get_segments()) == 20


def test_composition_stacks_the_fractions_in_scanpy_s_colours():
    adata, bulk = fitted_pbmc()
    adata.uns["cell_type_colors"] = ["#ff0000", "#00ff00", "#0000ff"]
    ax = cpm.pl.composition(adata, by="severity")
    expected = cpm.get.fractions(adata).loc[bulk.obs["severity"].sort_values(kind="stable").index]
    known = ax.containers[:-1]
    np.testing.assert_allclose([bars.datavalues for bars in known], expected.T)
    np.testing.assert_allclose([bar.get_y() + bar.get_height() for bar in known[-1]], 1, atol=1e-5)
    assert ax.containers[0][0].get_facecolor() == (1, 0, 0, 1)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == [
        *expected.columns[::-1],
        "Unknown (share of RNA)",
    ]


def test_the_unknown_share_hangs_below_each_sample_s_bar():
    adata, bulk = fitted_pbmc()
    ax = cpm.pl.composition(adata, by="severity")
    unknown = adata.uns["cpm"]["samples"]["unknown"][bulk.obs["severity"].sort_values(kind="stable").index]
    np.testing.assert_allclose([bar.get_y() for bar in ax.containers[-1]], -unknown)
    np.testing.assert_allclose(ax.containers[-1].datavalues, unknown)
    assert ax.get_ylim()[0] < -unknown.max() < 0


def test_types_of_which_the_bulk_says_little_are_marked():
    tissue = Tissue()
    reference = tissue.reference()
    reference.obs.loc[reference.obs["type"] == "t2", "state"] = np.linspace(0, 1, 200)  # Unrelated to its genes.
    reference.obsm["plane"] = np.column_stack([reference.obs["state"], np.arange(600) % 7])
    adata = fitted(reference, tissue.cohort(4))
    assert list(cpm.get.resolution(adata)["flat"]) == [False, False, True]

    def notes(ax):
        return [text.get_text() for text in ax.texts if "evidence" in text.get_text()]

    assert [notes(ax) for ax in cpm.pl.trajectory(adata)] == [[], [], ["Little evidence on these states"]]
    assert notes(cpm.pl.embedding(adata, "plane")[0]) == ["Little evidence on the states of t2"]
    assert notes(cpm.pl.embedding(adata, "plane", groups="t0")[0]) == []


def test_a_measurement_is_averaged_in_thirds():
    adata, values = random_map(27)
    order = adata.uns["cpm"]["annotations"]["dose"].to_numpy().argsort()
    for ax, third in zip(cpm.pl.embedding(adata, average="dose"), order.reshape(3, 9), strict=True):
        np.testing.assert_allclose(ax.collections[0].get_array(), values[:, third].mean(axis=1), atol=1e-6)
        assert ax.get_title().startswith("dose ")


def test_composition_of_many_samples_has_one_shape_per_type():
    adata, bulk = fitted_pbmc()
    ax = cpm.pl.composition(adata, samples=list(bulk.obs_names) * 2)
    for shape, total in zip(ax.collections, 2 * cpm.get.fractions(adata).sum(), strict=False):
        x, y = shape.get_paths()[0].vertices.T
        assert abs(x[:-1] @ y[1:] - y[:-1] @ x[1:]) / 2 == pytest.approx(total)
    assert (len(ax.patches), ax.get_xlabel()) == (0, "64 samples")


def test_names_stay_text_and_stay_in_the_figure():
    values = np.random.default_rng(0).normal(size=(30, 3))
    adata, _ = planted(values, types=AWKWARD * 10, annotations=pd.DataFrame(index=AWKWARD))
    axes = cpm.pl.trajectory(adata)
    figure = axes[0].figure
    figure.canvas.draw()
    shown = [text.get_text() for text in axes[-1].get_legend().get_texts()]
    assert shown[:2] == ["_hidden", r"\$\notmath\$"]
    assert shown[2].endswith("end")
    for text in [*axes[-1].get_legend().findobj(Text), *(ax.title for ax in axes)]:
        assert not text.get_text() or figure.bbox.count_contains(text.get_window_extent().corners()) == 4
    assert all(ax.bbox.width > 2 * figure.dpi for ax in axes)


def test_long_names_that_differ_only_in_the_middle_stay_distinct():
    names = [f"CD4-positive memory {kind} T cell of the lower lung" for kind in ("Th1", "Th2")]
    adata, _ = planted(np.eye(2), annotations=pd.DataFrame(index=names))
    assert [text.get_text() for text in cpm.pl.trajectory(adata).get_legend().get_texts()] == names


def test_plots_use_the_axes_they_are_given_and_show_on_request(monkeypatch):
    calls = []
    monkeypatch.setattr(plt, "show", lambda: calls.append(True))
    adata, _ = random_map(2)
    _, axes = plt.subplots(1, 2)
    assert cpm.pl.embedding(adata, ax=axes) == list(axes)
    assert (len(plt.get_fignums()), calls) == (1, [])
    assert cpm.pl.embedding(adata, samples="s0000", ax=axes[0], show=True) is axes[0]
    assert calls == [True]
    with pytest.raises(ValueError, match="2 panel"):
        cpm.pl.embedding(adata, ax=axes[0])


@pytest.mark.parametrize(
    ("plot", "n_dimensions", "arguments", "error", "message"),
    [
        ("embedding", 1, {}, ValueError, "cpm.pl.trajectory"),
        ("embedding", 2, {"basis": "umap"}, KeyError, "'umap' is not in"),
        ("embedding", 2, {"average": "tube"}, ValueError, "300 values"),
        ("embedding", 2, {"average": False}, ValueError, "limit of 200 panels"),
        ("embedding", 2, {"vmin": 1, "vmax": 0}, ValueError, "vmin must be below"),
        ("trajectory", 2, {}, ValueError, "Set along"),
        ("trajectory", 1, {"groups": "D"}, KeyError, "'D' is not in"),
        ("trajectory", 1, {"by": "does"}, KeyError, "Choose from: 'dose'"),
        ("composition", 1, {}, ValueError, "needs fractions"),
    ],
)
def test_bad_arguments_leave_no_figure(plot, n_dimensions, arguments, error, message):
    with pytest.raises(error, match=message):
        getattr(cpm.pl, plot)(random_map(300, n_dimensions)[0], **arguments)
    assert not plt.get_fignums()


def test_a_diffusion_map_is_drawn_without_its_constant_column():
    tissue = Tissue()
    adata = fitted(tissue.reference(20), tissue.cohort(1))
    adata.obsm["X_diffmap"] = np.random.default_rng(0).normal(size=(adata.n_obs, 4))
    points = cpm.pl.embedding(adata, "diffmap", show=False).collections[0].get_offsets()
    np.testing.assert_allclose(np.sort(points, axis=0), np.sort(adata.obsm["X_diffmap"][:, 1:3], axis=0))
