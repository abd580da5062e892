"""What was done to the inputs, and by which method."""

import platform
from collections.abc import Iterator
from importlib.metadata import version

from cpm._inputs.study import Study
from cpm._report._contents import Contents, Tested
from cpm._report._findings import count, names
from cpm._results.result import SCORE
from cpm._results.within import Within
from cpm.io._record import described

_LIBRARIES = ("anndata", "numpy", "scipy", "pandas", "numba", "matplotlib")
_LEFT_OUT = {"n_without_type": "a type", "n_without_position": "a position", "n_without_counts": "counts"}
_GENE_CHANGES = {
    "n_dropped_reference": "Genes of the reference that were not used",
    "n_dropped_bulk": "Genes of the bulk that were not used",
    "n_merged_reference": "Duplicate genes summed in the reference",
    "n_merged_bulk": "Duplicate genes summed in the bulk",
    "n_other_case": "Genes matched in another letter case",
    "n_tidied": "Genes matched without spaces, versions or dots",
}


def steps(contents: Contents) -> Iterator[str]:
    """Say what was read, converted and dropped."""
    inputs, genes = contents.result.inputs, contents.result.inputs.get("genes", {})
    # The command's result keeps the record of its bulk files.
    yield from described(getattr(contents.bulk, "uns", contents.adata.uns).get("read_bulk", {}))
    if "source" in inputs:
        yield f"Read the cells' expression from {inputs['source']}, on the scale {inputs['scale']!r}."
    yield f"Read the bulk on the scale {inputs['bulk_scale']!r}."
    if "cell_sizes" in contents.result.params:
        yield "Used the measured cell sizes that were given."
    elif "cell_sizes" in inputs and contents.result.has_fractions:
        yield f"Cell sizes: {inputs['cell_sizes']}."
    for name, lack in _LEFT_OUT.items():
        if inputs.get(name):
            yield f"Left out {count(inputs[name], 'cell')} without {lack}."
    if inputs.get("n_clipped"):
        yield f"Set {count(inputs['n_clipped'], 'negative value')} of the bulk to zero."
    if genes:
        yield (
            f"Matched {genes['n_shared']:,} genes, on the reference's {genes['reference_column']} and the bulk's "
            f"{genes['bulk_column']}."
        )
    yield from (f"{label}: {genes[name]:,}." for name, label in _GENE_CHANGES.items() if genes.get(name))


def design(tested: Tested) -> str:
    """Describe one study's samples and design."""
    study, result = tested.association.study, tested.association.result
    parts = [f"{study.label} was tested in {count(len(study.samples), 'sample')}"]
    if len(study.subjects):
        parts[0] += f" of {count(len(set(study.subjects)), 'subject')}"
    if study.covariates:
        parts.append(f"adjusted for {study.covariates}")
    if isinstance(result, Within):
        whole = "their own type" if result.is_per_type else names(result.cells.groups[result.compartments >= 0], 50)
        parts.append(f"with states taken within {whole}")
    parts.append(f"by {study.method.capitalize()} correlation and {_permutations(study)}")
    return ", ".join(parts) + "." + f" Left out {count(study.n_left_out, 'sample')}." * bool(study.n_left_out)


def _permutations(study: Study) -> str:
    for_cells = f" ({study.n_permutations:,} for single cells)" if study.n_table_permutations else ""
    return f"{study.n_table_permutations or study.n_permutations:,} permutations{for_cells}"


def methods(contents: Contents) -> str:
    """Write a paragraph for a paper."""
    result = contents.result
    model = (
        "the support vector regression algorithm of Frishberg et al. (2019)"
        if result.unit == SCORE
        else "its density model, which fits a smooth distribution over each type's states and differs from the "
        "algorithm of Frishberg et al. (2019)"
    )
    space = f"the state space {result.params['use_rep']!r} ({count(contents.n_dimensions, 'dimension')})"
    sentences = [
        f"Cell Population Mapping (Frishberg et al. 2019) was run with cpm, using {model}.",
        f"{scope(contents)}, over {space if contents.n_dimensions else 'cell types alone'}.",
    ]
    if len(result.controls):
        sentences.append(f"Samples were compared with {count(len(result.controls), 'control')}.")
    if contents.tests:
        sentences += [f"The phenotype {design(tested)}" for tested in contents.tests]
        sentences.append(
            "P-values are two-sided and come from permuting samples. False discovery rates were controlled within "
            "each table by the Benjamini-Hochberg procedure."
        )
    return " ".join(sentences)


def scope(contents: Contents) -> str:
    """Count the samples, cells, types and genes."""
    result, cells = contents.result, contents.result.cells
    return (
        f"We mapped {count(len(result.samples), 'bulk sample')} onto {count(int(cells.used.sum()), 'reference cell')} "
        f"of {count(len(cells.groups), 'type')}, using {len(result.genes):,} genes"
    )


def settings(contents: Contents) -> str:
    """List the fit's arguments."""
    params = {"method": contents.result.method, **contents.result.params}
    return ", ".join(f"{name} = {value}" for name, value in params.items())


def versions() -> str:
    """List the software that writes the page."""
    libraries = (f"{name} {version(name)}" for name in _LIBRARIES)
    return ", ".join([f"cpm {version('cellpopmap')}", f"Python {platform.python_version()}", *libraries])
