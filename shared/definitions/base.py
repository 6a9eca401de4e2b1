"""The base of everything that users define, in Python or in YAML."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, TypeAlias, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from warmfront.shared.limits import MESSAGE_CHARS
from warmfront.shared.text import checked_name, well_formed


def _cleaned(text: object) -> object:
    """One that is too long is about to be refused, and must not be copied first."""
    return well_formed(text) if isinstance(text, str) and len(text) <= MESSAGE_CHARS else text


Name = Annotated[str, AfterValidator(checked_name)]
Prose = Annotated[str, Field(max_length=MESSAGE_CHARS), BeforeValidator(_cleaned)]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]

T = TypeVar("T")
# Given as a list or a tuple, and kept as a tuple.
if TYPE_CHECKING:
    Many: TypeAlias = Sequence[T]
else:
    Many = tuple[T, ...]


class Definition(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


def problems_of(error: ValidationError) -> str:
    """Without the values, which Pydantic's own message quotes."""
    return "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
