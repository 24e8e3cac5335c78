"""Typed, immutable settings."""

import os.path
from collections.abc import Mapping
from copy import copy
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from sv.errors import UserError, suggest

S = TypeVar("S", bound="Settings")
T = TypeVar("T")

Share = Annotated[float, Field(ge=0, le=1)]
Place = Annotated[Path, AfterValidator(lambda path: Path(os.path.expanduser(path)))]  # noqa: PTH111 (never raises)
# A list that may be typed as its only item.
Many = Annotated[list[T], BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])]


def borrowed(owner: type[BaseModel], name: str) -> Any:
    """Another class's field, with its default, limits and description."""
    return copy(owner.model_fields[name])


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown(cls, values: Any) -> Any:
        for name in values if isinstance(values, Mapping) else ():
            if name not in cls.model_fields:
                raise ValueError(f"unknown setting {name}; {suggest(str(name), cls.model_fields)}")
        return values

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"]))
            message = first["msg"].removeprefix("Value error, ")
            if first["type"] == "missing":
                message = "this setting is required"
            elif isinstance(first["input"], str):
                message += f", not {first['input']!r}"
            raise UserError(f"{place}: {message}" if place else message) from None

    def only(self, part: type[S]) -> S:
        """The settings that belong to one of this class's bases."""
        return part.model_validate({name: getattr(self, name) for name in part.model_fields})
