"""The server takes the schemas that the package makes, and aligns results to them."""

import re
from collections import Counter, deque
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from ipaddress import IPv4Network, IPv6Address
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple
from uuid import UUID

import pydantic
import pytest
from pydantic import AfterValidator, BaseModel, Field, Json, RootModel

import baton
from baton import v1


class Colour(Enum):
    """One of two."""

    RED = "red"
    BLUE = 2


class Point(NamedTuple):
    x: int
    y: int = 0


class Cat(BaseModel):
    kind: Literal["cat"]


class Dog(BaseModel):
    kind: Literal["dog"]


class Keywords(BaseModel):
    """Its fields and their values look like slips of keywords."""

    item: int = Field(deprecated="Use `types`", examples=[1], frozen=True)
    types: dict[str, int] = {"requierd": 1}
    default: int = Field(serialization_alias="maximun")
    type: str = Field(validation_alias="enums")


class Anything(RootModel[Any]):
    """Any value."""


CHECKED = AfterValidator(lambda value: value)
KINDS = [
    *(Any, object, dict, list, bool, bytes, complex, type(None), Anything, Keywords, Colour, Point),
    *(date, datetime, time, timedelta, Decimal, Fraction, UUID, Path, IPv4Network, IPv6Address),
    *(re.Pattern, deque[int], Counter[str], frozenset[int], tuple[int, str], tuple[()]),
    *(dict[Colour, int], dict[int, int], Json, Json[Cat], Literal[1, "a", None]),
    *(pydantic.JsonValue, pydantic.AnyUrl, pydantic.HttpUrl, pydantic.UUID4, pydantic.ByteSize),
    *(pydantic.SecretStr, pydantic.SecretBytes, pydantic.Secret[int], pydantic.Base64Str),
    *(pydantic.NaiveDatetime, pydantic.PastDate, pydantic.IPvAnyAddress, pydantic.FilePath),
    Annotated[Cat | Dog, Field(discriminator="kind")],
    Annotated[Any, Field(title="Any", description="Any value", examples=[1])],
    Annotated[Any, Field(gt=0)],
    Annotated[Any, Field(min_length=1)],
    Annotated[int | float, Field(ge=0, multiple_of=2)],
    Annotated[int, CHECKED, Field(gt=0, le=9)],
    Annotated[list[int] | str, Field(max_length=3)],
    Annotated[date, Field(gt=date(2030, 1, 2))],
    Annotated[Decimal, Field(max_digits=5, decimal_places=2, ge=0)],
    Annotated[Decimal, CHECKED, Field(max_digits=5, decimal_places=2)],
    dict[Annotated[str, Field(pattern="^a", max_length=3)], int],
]


def test_the_server_takes_each_schema(server, sender, subtests):
    server.token("analyst")
    for kind in KINDS:
        with subtests.test(str(kind)):
            sender.start("analyst", goal="Answer", returns=kind)


def test_a_bound_on_a_union_is_enforced(sender, serve):
    serve(lambda _, job: 4 if job.refusal else 3)
    even = Annotated[int | float, Field(multiple_of=2)]
    assert sender.send("analyst", goal="Pick", returns=even) == 4


class Bin(BaseModel, strict=True):
    bin_count: int


def test_align_mends_a_result(sender, serve):
    serve(lambda _: '{"binCount": "12"}')
    assert sender.send("analyst", goal="Count", returns=Bin, align=True) == Bin(bin_count=12)


def test_a_result_is_not_aligned_unasked(sender, serve):
    serve(lambda _: '{"binCount": "12"}')
    once = v1.Envelope(delivery=v1.DeliveryPlan(retry=v1.RetryPolicy(at_most_once=True)))
    with pytest.raises(baton.FailedError, match="bin_count"):
        sender.send("analyst", goal="Count", returns=Bin, envelope=once)
