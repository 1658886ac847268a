"""A model arrives equal, or the call raises at once and names the field."""

import dataclasses
import json
from datetime import datetime
from decimal import Decimal
from typing import Annotated, Any, Generic, Literal, NotRequired, TypeVar
from zoneinfo import ZoneInfo

import pydantic
import pytest
from pydantic import (
    AfterValidator,
    AliasChoices,
    AliasGenerator,
    AliasPath,
    Base64Bytes,
    BaseModel,
    Field,
    Json,
    PlainSerializer,
    RootModel,
    Secret,
    SecretBytes,
    SecretStr,
    computed_field,
    create_model,
)
from pydantic.alias_generators import to_camel, to_pascal
from typing_extensions import TypedDict

import baton

T = TypeVar("T")


def holding(kind, value, field=..., **config):
    """A model with the one field `the_field`, whose value is given past any alias."""
    model = create_model("Holder", the_field=(kind, field), __config__=config)
    return model.model_construct(the_field=value)


class Order(BaseModel):
    dry_run: bool = Field(False, serialization_alias="dryRun")


class RushOrder(Order):
    hours: int


class Report(BaseModel):
    error_count: int = Field(validation_alias="errorCount")


class Priced(BaseModel):
    net: int

    @computed_field
    def gross(self) -> int:
        return self.net * 2


class ClosedPriced(Priced, extra="forbid"):
    pass


class OpenPriced(Priced, extra="allow"):
    pass


class Crossed(BaseModel):
    left: int = Field(serialization_alias="right")
    right: int = Field(serialization_alias="left")


class Batch(TypedDict):
    orders: list[Order]


class Flags(TypedDict):
    dry_run: NotRequired[Annotated[bool, Field(serialization_alias="dryRun")]]


@dataclasses.dataclass
class Box(Generic[T]):
    content: T
    is_open: Annotated[bool, Field(validation_alias="isOpen")] = False


@pydantic.dataclasses.dataclass
class Crate:
    is_open: bool = Field(False, serialization_alias="isOpen")


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    order: Order


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"


class Tree(BaseModel):
    sub_trees: list["Tree"] = Field([], serialization_alias="subTrees")


DRY = Order(dry_run=True)
BASE64 = {"ser_json_bytes": "base64", "val_json_bytes": "base64"}
TWO_STYLES = AliasGenerator(validation_alias=to_pascal, serialization_alias=to_camel)
REPEATED_HOUR = datetime(2030, 10, 27, 2, 30, tzinfo=ZoneInfo("Europe/Berlin"))

MODELS = {
    "serialization alias": DRY,
    "validation alias": Report(errorCount=7),
    "two aliases": holding(int, 7, Field(validation_alias="a", serialization_alias="b")),
    "alias choices": holding(int, 7, Field(validation_alias=AliasChoices("a", "the_field"))),
    "alias path": holding(int, 7, Field(0, validation_alias=AliasPath("a", 0))),
    "alias generator": holding(int, 7, alias_generator=TWO_STYLES, extra="forbid"),
    "alias beside a long number": holding(
        Decimal, Decimal("19.90"), Field(serialization_alias="a")
    ),
    "nested": holding(dict[str, list[Order | None]], {"a": [DRY, None]}),
    "recursive": Tree(sub_trees=[Tree(sub_trees=[Tree()])]),
    "tagged union": holding(Cat | Dog, Cat(order=DRY), Field(discriminator="kind")),
    "root model": RootModel[list[Order]]([DRY]),
    "aliased TypedDict": holding(Flags, {"dry_run": True}),
    "Pydantic dataclass": Crate(is_open=True),
    "computed": Priced(net=2),
    "computed, extras forbidden": ClosedPriced(net=2),
    "computed, extras allowed": OpenPriced(net=2, more=1),
    "Json": holding(Json[list[int]], [1, 2]),
    "Json of a model": holding(Json[Order], DRY),
    "Json of a string": holding(Json[Any], "12"),
    "bytes that are text": holding(bytes, "引継ぎ".encode()),
    "bytes in base64": holding(bytes, b"\xff\xfe\x00", **BASE64),
    "Base64Bytes": holding(Base64Bytes, b"\xff\xfe\x00"),
    "excluded, at its default": holding(int, 0, Field(0, exclude=True)),
}
EQUAL = {name: (type(model), model) for name, model in MODELS.items()} | {
    "in a list": (list[Order], [DRY]),
    "in a TypedDict": (Batch, {"orders": [DRY]}),
    "in a dataclass": (Box[Order], Box(DRY, is_open=True)),
}

CHANGED = {
    "SecretStr": (holding(SecretStr, SecretStr("hunter2")), "/the_field is a secret"),
    "SecretBytes": (holding(SecretBytes, SecretBytes(b"hunter2")), "/the_field is a secret"),
    "Secret": (holding(Secret[int], Secret[int](2)), "/the_field is a secret"),
    "secret in a set": (holding(set[SecretStr], {SecretStr("hunter2")}), "/the_field "),
    "bare secret": ({"keys": [SecretStr("hunter2")]}, "/keys/0 is a secret"),
    "secret in a dataclass": (Box(SecretStr("hunter2")), "/content is a secret"),
    "excluded": (holding(int, 7, Field(0, exclude=True)), "/the_field "),
    "excluded and required": (holding(int, 7, Field(exclude=True)), "/the_field "),
    "lossy serializer": (holding(Annotated[float, PlainSerializer(round)], 1.5), "/the_field "),
    "changing validator": (
        holding(Annotated[int, AfterValidator(lambda n: n * 2)], 2),
        "/the_field ",
    ),
    "binary bytes": ([holding(list[bytes], [b"a", b"\xff"])], "/0/the_field/1 "),
    "bare binary bytes": ({"file": b"\xff"}, "/file "),
    "one-way base64": (holding(bytes, b"a", ser_json_bytes="base64"), "/the_field "),
    "subclass": (holding(Order, RushOrder(hours=2)), "/the_field/hours "),
    "untyped time": (holding(dict[str, Any], {"at": datetime(2030, 1, 2)}), "/the_field/at "),
    "crossed aliases": (Crossed(left=1, right=2), "/left "),
    "NaN": (holding(float, float("nan")), "/the_field is NaN"),
    "keys that merge": ({"counts": {1: 1, "1": 2}}, "/counts "),
}


@pytest.fixture
def analyst(server):
    return server.client("analyst")


def test_a_model_arrives_equal_as_payload_checkpoint_and_result(sender, serve, subtests):
    for number, (name, (kind, value)) in enumerate(EQUAL.items()):

        def echo(payload: kind, job, *, kind=kind):
            job.checkpoint(payload)
            return job.restore(kind)

        with subtests.test(name):
            stop = serve(echo, f"echo-{number}")
            assert sender.send(f"echo-{number}", value, returns=kind, timeout=10) == value
            stop()


def test_a_model_that_would_change_is_refused_at_the_send(sender, analyst, subtests):
    for name, (value, place) in CHANGED.items():
        with subtests.test(name):
            with pytest.raises(ValueError, match=place) as refused:
                sender.start("analyst", value)
            assert "hunter2" not in str(refused.value)
    assert not sender.call(baton.v1.ListHandoffsRequest()).handoffs


def test_a_result_that_would_change_fails_without_a_retry(sender, serve):
    serve(lambda _: holding(SecretStr, SecretStr("hunter2")))
    with pytest.raises(baton.FailedError, match="/the_field is a secret") as failed:
        sender.send("analyst", goal="Log in")
    assert [failure.code for failure in failed.value.status.failures] == ["result_not_taken"]


def test_a_checkpoint_that_would_change_is_refused(sender, serve):
    async def save(_, job):
        try:
            await job.checkpoint(holding(int, 7, Field(0, exclude=True)))
        except ValueError as error:
            return str(error)

    serve(save)
    assert "/the_field would arrive changed" in sender.send("analyst", goal="Save")


def test_a_reader_without_the_model_gets_its_usual_form(sender, serve):
    serve(lambda payload: payload)
    arrived = sender.send("analyst", [DRY, Report(errorCount=7), Priced(net=2)])
    assert arrived == [{"dryRun": True}, {"error_count": 7}, {"net": 2, "gross": 4}]


def test_a_receiver_without_the_model_may_write_the_validation_alias(sender, serve):
    serve(lambda _: json.dumps({"errorCount": 7}))
    assert sender.send("analyst", goal="Count", returns=Report).error_count == 7


def test_a_field_with_two_names_is_still_required(sender, serve):
    serve(lambda _, job: Report(errorCount=7) if job.refusal else {})
    assert sender.send("analyst", goal="Count", returns=Report).error_count == 7


def test_a_time_in_a_repeated_hour_is_not_taken_for_changed(sender, serve):
    serve(lambda payload: payload)
    arrived = sender.send("analyst", holding(datetime, REPEATED_HOUR))
    assert arrived == {"the_field": "2030-10-27T02:30:00+02:00"}
