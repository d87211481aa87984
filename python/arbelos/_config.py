"""Validated settings that choose a class by their `type` field."""

from typing import Annotated, Any, Literal, Union

import pydantic


class StructConfig(pydantic.BaseModel):
    """Settings for building a struct. `class Drag(StructConfig, type="drag")` sets its tag."""

    model_config = pydantic.ConfigDict(arbitrary_types_allowed=True)

    def __init_subclass__(cls, type: str | None = None, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if type is not None:
            # pydantic collects the fields after this has run.
            cls.__annotations__ = {**cls.__annotations__, "type": Literal[type]}
            cls.type = type  # type: ignore[attr-defined]

    def build(self) -> Any:
        """The object that these settings describe. A subclass supplies it."""
        raise NotImplementedError(f"{self.__class__.__name__} does not define build()")


class UnionConfig:
    """`UnionConfig[A, B]` is the type of a field that takes an `A` or a `B`, by its `type`."""

    def __class_getitem__(cls, choices: Any) -> Any:
        choices = choices if isinstance(choices, tuple) else (choices,)
        for choice in choices:
            if not (isinstance(choice, type) and issubclass(choice, StructConfig)):
                raise TypeError(f"{choice!r} is not a subclass of StructConfig")
        return Annotated[Union[choices], pydantic.Field(discriminator="type")]  # noqa: UP007
