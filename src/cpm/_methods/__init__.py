"""What `method=` chooses. A module of each name feeds checked inputs to its estimator."""

from typing import Literal, TypeAlias, get_args

# Here, so that the command line can list them without loading a numerical library.
Method: TypeAlias = Literal["density", "svr"]
METHODS: tuple[str, ...] = get_args(Method)
