"""The base of everything that users define, in Python or in YAML."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, TypeAlias, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from warmfront.shared.limits import MESSAGE_CHARS
from warmfront.shared.text import checked_name, well_formed_data

Name = Annotated[str, AfterValidator(checked_name)]
Prose = Annotated[str, Field(max_length=MESSAGE_CHARS), BeforeValidator(well_formed_data)]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]

T = TypeVar("T")
# Given as a list or a tuple, and kept as a tuple.
if TYPE_CHECKING:
    Many: TypeAlias = Sequence[T]
else:
    Many = tuple[T, ...]


class Definition(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)
