"""What the caller says about the files."""

import codecs
from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

from cpm._checks import check_count
from cpm._errors import InputValueError
from cpm._messages import assigned, listing

Decimal: TypeAlias = Literal[".", ","]
Missing: TypeAlias = Literal["error", "drop", "zero"]


@dataclass(frozen=True)
class Options:
    """The arguments of `read_bulk` that apply to each file."""

    measure: str | None = None
    annotations: tuple[str, ...] = ()
    missing: Missing = "error"
    transpose: bool = False
    sheet: str | None = None
    header_row: int | None = None
    decimal: Decimal | None = None
    encoding: str = "utf-8"
    samples: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.missing not in get_args(Missing):
            raise InputValueError(f"missing must be one of {listing(get_args(Missing))}, not {self.missing!r}.")
        if self.decimal not in (None, *get_args(Decimal)):
            raise InputValueError(f"decimal must be '.' or ',', not {self.decimal!r}.")
        if self.header_row is not None:
            check_count("header_row", self.header_row, 0)
        try:
            codecs.lookup(self.encoding)
        except LookupError:
            raise InputValueError(
                f"{assigned('encoding', self.encoding)} is unknown. Try 'utf-8', 'cp1252' or 'utf-16'."
            ) from None
