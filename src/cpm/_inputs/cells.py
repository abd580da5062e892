"""The type and the position of every reference cell."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from anndata import AnnData

from cpm._errors import InputKeyError, InputValueError
from cpm._inputs.batches import cell_batches, cell_donors, renumbered
from cpm._inputs.lookup import column, coordinates, encode
from cpm._limits import MAX_TYPES
from cpm._messages import assigned, spelled
from cpm._types import Floats, Ints, Mask

ONE_TYPE = "all"


@dataclass(frozen=True)
class Cells:
    """Per cell, a position and an index into `groups`, the names of the types. The index is -1 if it is left out."""

    types: Ints
    positions: Floats
    groups: pd.Index
    # Codes without gaps among the used cells. They are not stored, so cells that were read back have none.
    donors: Ints | None = None
    batches: Ints | None = None

    @property
    def used(self) -> Mask:
        """Which cells are not left out."""
        return self.types >= 0

    def without(self, dropped: Mask) -> "Cells":
        """Leave out more cells, and any type that this empties."""
        kept = self.used & ~dropped
        if not kept.any():
            raise InputValueError(
                f"No reference cell has counts, a type and a finite position. Check {spelled('use_rep')} and groupby."
            )
        present = np.bincount(self.types[kept], minlength=len(self.groups)) > 0
        types = np.where(kept, np.cumsum(present)[self.types] - 1, -1)
        donors, batches = (None if codes is None else renumbered(codes, kept) for codes in (self.donors, self.batches))
        return Cells(types, self.positions, self.groups[present], donors, batches)

    def pack(self, stamp: int) -> Floats:
        """Return one array for `obsm`: the type's index, the position, and `stamp`."""
        dtype = self.positions.dtype
        return np.column_stack([self.types.astype(dtype), self.positions, np.full(len(self.types), stamp, dtype)])

    @classmethod
    def unpack(cls, packed: Floats, groups: pd.Index, stamp: int) -> "Cells | None":
        """Undo `pack`, unless some rows have another stamp. Rows that a concatenation filled with NaN are left out."""
        if ((packed[:, -1] != stamp) & ~np.isnan(packed[:, -1])).any():
            return None
        return cls(np.nan_to_num(packed[:, 0], nan=-1).astype(np.intp), packed[:, 1:-1], groups)


def check_unchanged(adata: AnnData, cells: Cells, use_rep: str, groupby: str | None) -> None:
    """Refuse a summary whose types or positions were changed since. It would go on using the old ones."""
    changed, used = {}, cells.used
    if groupby in list(adata.obs.columns):
        codes, labels = encode(column(adata.obs, str(groupby), "adata.obs"))
        renumber = np.append(pd.Index(map(str, cells.groups)).get_indexer(pd.Index(map(str, labels))), -1)
        changed[assigned("groupby", groupby)] = (renumber[codes] != cells.types)[used].any()
    with suppress(InputKeyError):
        now = coordinates(adata, use_rep)
        is_same = now.shape == cells.positions.shape and np.allclose(now[used], cells.positions[used], 1e-6, 0)
        changed[assigned("use_rep", use_rep)] = not is_same
    if any(changed.values()):
        raise InputValueError(
            f"The values of {' and '.join(filter(changed.__getitem__, changed))} have changed since this reference "
            "was summarised. Change them in the cells, and summarise those again."
        )


def read_cells(
    adata: AnnData, use_rep: str, groupby: str | None, donor: str | None = None, batch: str | None = None
) -> tuple[Cells, dict[str, int]]:
    """Return the cells, and how many are left out for each reason."""
    positions = coordinates(adata, use_rep)
    if positions.ndim != 2 or not positions.shape[1]:
        raise InputValueError(
            f"{assigned('use_rep', use_rep)} has shape {positions.shape}, but must be cells x dimensions."
        )
    types: Ints = np.zeros(adata.n_obs, np.intp)
    groups = pd.Index([ONE_TYPE])
    if groupby is not None:
        types, groups = encode(column(adata.obs, groupby, "adata.obs (groupby)"))
    if len(groups) > MAX_TYPES:
        # The fit holds a few square matrices with about 15 parameters a type on each side.
        raise InputValueError(
            f"{assigned('groupby', groupby)} has {len(groups):,} types, which would need about "
            f"{48 * (15 * len(groups)) ** 2 / 1e9 + 0.01 * len(groups):,.0f} GB of memory; the limit is {MAX_TYPES} "
            f"types. Use broader types, and let {spelled('use_rep')} describe the states within them."
        )
    unplaced = np.asarray(~np.isfinite(positions).all(axis=1))
    left_out = {"n_without_type": int((types < 0).sum()), "n_without_position": int((unplaced & (types >= 0)).sum())}
    cells = Cells(types, positions, groups).without(unplaced)
    donors, batches = cell_donors(adata.obs, donor, cells.used), cell_batches(adata.obs, batch, cells.used)
    return replace(cells, donors=donors, batches=batches), left_out
