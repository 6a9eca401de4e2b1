"""A preview is real lines of its text, and says what it leaves out."""

import json
import re

import pytest
from hypothesis import given, strategies as st

from warmfront.workers.context.previews import preview

PASSES = [f"test number {n} passed" for n in range(5_000)]


@pytest.mark.parametrize(
    "error",
    [
        "FAILED test_total - expected 12",
        "src/a.ts(3,1): error TS2304: Cannot find name",
        "ValueError: bad date",
        "thread 'main' panicked at src/lib.rs",
        "upload failed: permission denied",
    ],
)
def test_an_error_in_the_middle_stays_with_its_neighbours(error):
    noise = [f"step {n}: 0 errors" for n in range(2_000)]
    shown = preview("\n".join([*noise, *PASSES[:2_000], error, *PASSES[2_000:]]), 7, 3_000)
    assert f"{PASSES[1_999]}\n{error}\n{PASSES[2_000]}\n" in shown
    assert shown.startswith("[Partial") and shown.endswith(PASSES[-1])


def test_a_rare_error_is_not_crowded_out_by_a_common_one():
    common = [f"ERROR retry {n} of the upload" for n in range(3_000)]
    assert "disk is full" in preview("\n".join([*common, "ERROR disk is full", *common]), 7, 3_000)


ROWS = [{"id": n, "name": f"row {n}"} for n in range(900)]


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        (json.dumps(ROWS), "a list of 900 items, the first an object with 2 keys: id, name"),
        (json.dumps({"rows": ROWS, "next": None}, indent=1), "rows (a list of 900 items"),
        ("\n".join(map(json.dumps, ROWS)), "JSON lines: a list of 900 items"),
        ("id;name\r\n" + '1;"two\nlines"\r\n' * 900, "a table of 900 rows and 2 columns"),
        ("| id | name |\n|---|---|\n" + "| 1 | a |\n" * 900, "a table of 900 rows and 2 columns"),
        ("[INFO] ready, at last\n" * 900, "901 lines"),
    ],
    ids=["list", "object", "lines", "csv", "markdown", "log"],
)
def test_data_has_its_shape_and_count(text, shape):
    assert shape in preview(text, 7, 1_000).partition("\n")[0]


@given(
    st.lists(st.sampled_from(["ok\n", "ERROR x\n", "y" * 900, "\n", "é,b\n"]), min_size=1),
    st.integers(200, 3_000),
)
def test_a_preview_is_its_text_in_order_with_every_gap_counted(pieces, chars):
    text = "".join(pieces) * (1 + 3 * chars // len("".join(pieces)))
    shown = preview(text, 7, chars)
    gap = r"\n\[([\d,]+) characters left out; recall\(ref=7, offset=(\d+)\)\]\n"
    first, *rest = re.split(gap, shown.partition("\n")[2])
    assert text.startswith(first) and rest and len(shown) < chars + 500
    for size, offset, part in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
        assert text.startswith(part, int(offset) + int(size.replace(",", "")))


def test_a_less_sure_sign_of_an_error_comes_before_repeats_of_a_sure_one():
    lines = [f"ERROR retry {n}" if n % 20 == 0 else f"served page {n}" for n in range(9_000)]
    lines[7_001] = "worker: access denied"
    assert "access denied" in preview("\n".join(lines), 1, 4_000)
