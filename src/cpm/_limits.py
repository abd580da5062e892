"""Stated limits, set above real use, and the refusal past them."""

MAX_TYPES = 200
MAX_ARRAY_BYTES = 8 * 10**9


def check_size(n_bytes: float, what: str, way_out: str) -> None:
    """Refuse to build one array that is larger than the limit."""
    if n_bytes > MAX_ARRAY_BYTES:
        raise MemoryError(
            f"{what} needs {n_bytes / 1e9:,.1f} GB of memory, and the limit is {MAX_ARRAY_BYTES / 1e9:g} GB. {way_out}"
        )
