"""The two estimators, each behind the same two steps: summarise the reference, then fit the samples."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from importlib import import_module
from typing import Any

from cpm._errors import InputTypeError, InputValueError
from cpm._inputs.cells import Cells
from cpm._inputs.lookup import unknown
from cpm._messages import assigned, listing, spelled
from cpm._methods import METHODS
from cpm._model import FractionModel, ScoreModel
from cpm._types import Mask


class _Default(str):
    """Equal to a method's name, but not identical to any that a caller can type."""


DEFAULT_METHOD: Any = _Default("density")


@dataclass(frozen=True)
class Estimator:
    """One method's types and steps. See the module of its name for the steps' arguments."""

    Settings: Any
    Statistics: Any
    Model: type[FractionModel] | type[ScoreModel]
    summarize: Callable[..., tuple[Any, Mask]]
    fit: Callable[..., tuple[FractionModel | ScoreModel, dict[str, Any]]]
    summary_settings: tuple[str, ...] = ()  # those that shape a summary, and so cannot change after it
    models_batches: bool = True  # whether it takes `donor`, `batch` and `bulk_batch`

    @property
    def gives_scores(self) -> bool:
        """Whether its maps are signed scores, and not fractions."""
        return issubclass(self.Model, ScoreModel)


@dataclass(frozen=True)
class Summary:
    """All that an estimator needs to know of a reference."""

    method: str
    statistics: Any
    cells: Cells
    params: dict[str, Any]
    inputs: dict[str, Any]
    settings: dict[str, Any] = field(default_factory=dict)  # those given to `tl.summarize`


def estimator(method: str) -> Estimator:
    """Load one method, so that a call never pays for importing the other."""
    if method not in METHODS:
        raise InputValueError(f"method must be one of {listing(METHODS)}, not {method!r}.")
    return import_module(f"cpm._methods.{method}").ESTIMATOR


def check_batches(method: str, **arguments: Any) -> None:
    """Refuse donors and batches for a method that would ignore them."""
    if (given := given_settings(**arguments)) and not estimator(method).models_batches:
        raise InputValueError(
            f"{assigned('method', method)} has no model of donors or batches. "
            f"Leave out {' and '.join(map(spelled, given))}, or use {assigned('method', 'density')}."
        )


def given_settings(**arguments: Any) -> dict[str, Any]:
    """Drop the arguments left at None, which neither overrule a summary nor trouble a method that lacks them."""
    return {name: value for name, value in arguments.items() if value is not None}


def make_settings(method: str, given: dict[str, Any]) -> Any:
    """Check and collect a method's own settings."""
    settings = estimator(method).Settings
    names = [setting.name for setting in fields(settings)]
    for name in given.keys() - names:
        raise InputTypeError(
            unknown(name, f"the arguments, or the settings of {assigned('method', method)}", names).args[0]
        )
    return settings(**given)
