"""What a function returns arrives as it was, or is refused. Its annotation is the step's type."""

import dataclasses
import math
from typing import Annotated, Any, Literal, NamedTuple

import pytest
from pydantic import AliasPath, Base64Bytes, BaseModel, Field, RootModel, SecretStr
from typing_extensions import TypedDict

from support.pictures import picture
from support.pipelines import WAIT, bare_agent, failure_of, pipeline
from warmfront import Attachment, InvalidRequest, Loop, Step


class Aliased(BaseModel):
    written: int = Field(0, serialization_alias="W")
    both: int = Field(0, alias="B")
    read: int = Field(0, validation_alias="R")
    deep: int = Field(0, validation_alias=AliasPath("a", 0))
    blob: Base64Bytes = b""
    ratio: float | None = None


class Many(RootModel[list[Aliased]]):
    pass


class Hidden(BaseModel):
    token: SecretStr | None = None
    note: str = Field("", exclude=True)


@dataclasses.dataclass
class Sorted:
    kind: Literal["a", "b"]
    size: Annotated[int, Field(serialization_alias="S")] = 0


class Row(TypedDict):
    count: str


class Pair(NamedTuple):
    left: int
    right: int


ALIASED = Aliased(written=1, B=2, R=3, a=[4], blob=b"/wA=", ratio=math.inf)
VALUES = [
    (Aliased, ALIASED),
    (Many, Many([ALIASED])),
    (dict[str, Aliased], {"k": ALIASED}),
    (Sorted, Sorted("a", 7)),
    (bytes, "é".encode()),
    (list[bytes], [b"hi"]),
    (Hidden, Hidden()),
    (Pair, Pair(1, 2)),
    (int | None, None),
    (None, None),
]


def returning(value, annotation=Any):
    def give():
        return value

    give.__annotations__["return"] = annotation
    return give


@pytest.mark.parametrize("is_annotated", [True, False])
def test_a_value_arrives_as_it_was_returned(client, is_annotated):
    got, steps = {}, []
    for n, (kind, value) in enumerate(VALUES):
        take = taker(got, n, kind)
        steps += [
            Step(f"give{n}", function=returning([value], list[kind] if is_annotated else Any)),
            Step(f"take{n}", function=take, map_over=f"give{n}", needs=[f"give{n}"]),
        ]
    outputs = client.submit(pipeline(*steps)).result(WAIT).outputs

    assert got == {n: value for n, (_, value) in enumerate(VALUES)}
    if is_annotated:
        assert [outputs[f"give{n}"].data for n in sorted(got)] == [[v] for _, v in VALUES]


def taker(got, number, kind):
    def take(item):
        got[number] = item

    take.__annotations__["item"] = kind
    return take


@pytest.mark.parametrize(
    ("value", "said"),
    [
        (Hidden(token="s3cret"), "There is a SecretStr in what give returned"),
        ({"key": SecretStr("s3cret")}, "There is a SecretStr in what give returned"),
        ([Hidden(note="s3cret")], "Hidden.note has exclude=True"),
        (b"\xff", "Bytes must be UTF-8 text"),
    ],
)
def test_what_would_not_come_back_is_refused(client, value, said):
    failure = failure_of(client.submit(pipeline(Step("a", function=returning(value))))).failure
    assert failure.kind == "invalid_output"
    assert said in failure.message
    assert "s3cret" not in failure.message


def test_none_stays_none_in_a_loop_and_in_a_map(client, sim):
    sim.script = lambda request: "null"
    steps = [
        Step("nothing", function=lambda: None),
        Step("word", agent=bare_agent(), task="Say."),
        Step("each", function=lambda item: item, map_over="n", output=int | None),
    ]
    job = client.submit(pipeline(Loop("loop", steps=steps, max_rounds=1)), {"n": [None, 1]})
    data = job.result(WAIT).data
    assert [data[step.name] for step in steps] == [None, "null", [None, 1]]


def with_condition(kind, value, when):
    first = Step("a", function=returning(value, kind))
    return pipeline(first, Step("b", function=lambda: "ran", needs=["a"], when=when))


@pytest.mark.parametrize(
    ("kind", "when", "said"),
    [
        (Sorted, {"a.knd": "a"}, "a has no field 'knd'"),
        (list[Sorted], {"a.0.kind": "c"}, 'can never be "c"'),
        (dict[str, Sorted], {"a.any.knd": "a"}, "a.any has no field 'knd'"),
        (Literal["a", "b"], {"a": "c"}, 'can never be "c"'),
        (Row, {"a.cont": "1"}, "a has no field 'cont'"),
        (bool, {"a": "yes"}, 'can never be "yes"'),
        (Attachment, {"a.data": "x"}, "a has no field 'data'"),
    ],
)
def test_any_return_type_rules_conditions_out(client, kind, when, said):
    with pytest.raises(InvalidRequest, match=said):
        client.submit(with_condition(kind, None, when))


@pytest.mark.parametrize(
    ("kind", "value", "when"),
    [
        (Row, {"count": "3"}, {"a.count": 3}),
        (Pair, Pair(1, 2), {"a.left": 1}),
        (list[Attachment], [picture("p.png")], {"a.0.size": len(picture("p.png").data)}),
        (pytest.MonkeyPatch, {"any": 1}, {"a.any": 1}),
    ],
)
def test_what_a_return_type_allows_is_not_ruled_out(client, kind, value, when):
    assert client.submit(with_condition(kind, value, when)).result(WAIT).data == "ran"
