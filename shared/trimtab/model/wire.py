"""What every message, and every part of one, is made from."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

SCHEMA = 1

Measure = Annotated[float, Field(ge=0, le=1e15, allow_inf_nan=False)]
Bytes = Annotated[int, Field(ge=0, lt=2**63)]


class Part(BaseModel):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)


class Message(Part):
    schema_version: int = Field(default=SCHEMA, alias="schema")
