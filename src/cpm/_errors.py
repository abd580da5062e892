"""The errors that mean bad input, as opposed to a fault in cpm."""


class InputError(Exception):
    """Something given to cpm cannot be used. The message says what to change.

    Each such error is also a `ValueError`, a `KeyError` or a `TypeError`.

    Examples
    --------
    >>> import cpm
    >>> adata, bulk = cpm.datasets.pbmc()
    >>> try:
    ...     cpm.get.fractions(adata)
    ... except cpm.InputError as error:
    ...     print(error)
    adata has no cpm result under 'cpm'. Run cpm.tl.deconvolve first.
    """

    def __str__(self) -> str:
        # KeyError would put the whole message in quotes.
        return Exception.__str__(self)


class InputValueError(InputError, ValueError):
    """An argument, a file or the data hold a value that cannot be used.

    Examples
    --------
    >>> import cpm
    >>> cpm.read_bulk("counts.csv", missing="guess")
    Traceback (most recent call last):
    cpm._errors.InputValueError: missing must be one of 'error', 'drop', 'zero', not 'guess'.
    """


class InputKeyError(InputError, KeyError):
    """A column, a key, a sample or another name is not there.

    Examples
    --------
    >>> import cpm
    >>> cpm.get.fractions(cpm.datasets.pbmc()[0], key="map")
    Traceback (most recent call last):
    cpm._errors.InputKeyError: adata has no cpm result under 'map'. Run cpm.tl.deconvolve first.
    """


class InputTypeError(InputError, TypeError):
    """An argument is missing, unknown or of the wrong kind.

    Examples
    --------
    >>> import cpm
    >>> cpm.tl.deconvolve("cells.h5ad", "counts.csv")
    Traceback (most recent call last):
    cpm._errors.InputTypeError: adata must be an AnnData of single cells, not str.
    """
