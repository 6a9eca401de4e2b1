import csv
import io

import pytest
from hypothesis import HealthCheck, given, settings, strategies as st

from warmfront import InvalidRequest
from warmfront.orchestrator.loaders.inputs import gather_inputs, read_value

ROWS = [{"id": "007", "text": "a, b"}, {"id": "1.10", "text": "é\nz"}]


def test_a_value_is_text_unless_it_says_otherwise(write):
    write("note.txt", "a=b\n")
    given = ["n=007", "e=", "q=a=b", "list:=[1, true]", "at=@@me", "note=@note.txt"]
    expected = {"n": "007", "e": "", "q": "a=b", "list": [1, True], "at": "@me", "note": "a=b"}
    assert gather_inputs(given) == expected


def test_an_inputs_file_keeps_spelling_and_yields_to_the_command_line(write):
    path = write("in.yaml", "country: NO\nversion: 1.10\nzip: 01234\nn: 3\nok: true\nx: old\n")
    expected = {"country": "NO", "version": "1.10", "zip": "01234", "n": 3, "ok": True, "x": "new"}
    assert gather_inputs(["x=new"], path) == expected


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'id,text\n007,"a, b"\n1.10,"é\nz"'),
        ("A.CSV", '\ufeffid;text;\r\n007;a, b;\r\n;;\r\n1.10;"é\r\nz";\r\n\r\n'),
        ("a.csv", 'sep=|\nid|text\n007|a, b\n1.10|"é\nz"\n'),
        ("a.csv", '\n id, text\n007, "a, b"\n1.10, "é\nz"\n'),
        ("a.tsv", 'id\ttext\n007\ta, b\n1.10\t"é\nz"\n'),
        ("a.jsonl", '{"id":"007","text":"a, b"}\r\n\r\n{"id":"1.10","text":"é\\nz"}'),
        ("a.json", '\ufeff[{"id":"007","text":"a, b"},{"id":"1.10","text":"é\\nz"}]'),
        ("a.yaml", '- {id: 007, text: "a, b"}\n- id: 1.10\n  text: |-\n    é\n    z\n'),
    ],
)
def test_every_form_gives_the_same_rows(write, name, content):
    assert read_value(write(name, content.encode())) == ROWS


@pytest.mark.parametrize(
    ("name", "content", "says"),
    [
        ("a.csv", "Report\nid,text\n1,a\n", "a.csv:2: .*title"),
        ("a.csv", "Report,\nid,text\n1,a\n", "a.csv:2: .*title"),
        ("a.csv", "Report\nid;text\n1;a\n", "a.csv:1: .*title"),
        ("a.csv", "id,text\n1,a, b\n", "a.csv:2: Cell 3"),
        ("a.csv", "id,text\n1\n", "a.csv:2: .*'text'"),
        ("a.csv", "id,id\n1,2\n", "2 columns are named 'id'"),
        ("a.csv", "id,text\n1,a\nid,text\n", "a.csv:3: .*repeats the header"),
        ("a.csv", 'id,text\n1,"a\n2,b\n', "a.csv:2: Not valid CSV"),
        ("a.csv", "a,b;c\n1,2;3\n", "separator is unclear"),
        ("a.csv", "", "empty"),
        ("a.txt", " \n", "empty"),
        ("a.csv", "id\n1\n".encode("utf-16"), "UTF-8"),
        ("a.json", '{"a": 1, "a": 2}', "'a' twice"),
        ("a.json", "[NaN]", "NaN"),
        ("a.json", "{}\n{}\n", "a.json:2:1: .*jsonl"),
        ("a.json", "[" * 100_000, "nested"),
        ("a.jsonl", '{}\n{"a": }\n', "a.jsonl:2:7"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_doubtful_file_is_refused_with_its_cause(write, name, content, says):
    with pytest.raises(InvalidRequest, match=says):
        read_value(write(name, content))


@pytest.mark.parametrize(
    ("given", "says"), [(["x"], "name=text"), (["x=1", "x=2"], "twice"), (["x=@me"], "write @@")]
)
def test_a_doubtful_assignment_is_refused(given, says):
    with pytest.raises(InvalidRequest, match=says):
        gather_inputs(given)


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.text('a,;|\t"\n é').map(str.strip), max_size=5), st.sampled_from(",;\t|"))
def test_what_a_csv_writer_saves_is_read_back(write, texts, separator):
    saved = io.StringIO()
    csv.writer(saved, delimiter=separator).writerows([("id", "text"), *enumerate(texts)])
    assert [row["text"] for row in read_value(write("a.csv", saved.getvalue().encode()))] == texts


def test_a_column_is_found_however_its_header_is_spelt(cli, write, map_file):
    write("map.yaml", map_file.read_text().replace("{{item.text}}", "{{item.order_id}}"))
    write("a.csv", "Order ID,Note\n007,x\n")
    ran = cli("validate", map_file, "-i", "docs=@a.csv", "--json")
    assert ran.json["inputs"] == {"docs": [{"order_id": "007", "Note": "x"}]}

    write("a.csv", "Order ID,OrderId\n1,2\n")
    ran = cli("validate", map_file, "-i", "docs=@a.csv")
    assert ran.code == 2
    assert "with Order ID, OrderId" in ran.err and "no field 'order_id'" in ran.err


def test_a_row_of_totals_and_a_forgotten_at_sign_are_pointed_out(cli, write, map_file):
    write("a.csv", "id,text,usd\n1,Late,3\nTotal,,3\n")
    ran = cli("validate", map_file, "-i", "docs=@a.csv")
    assert (ran.code, "a.csv:3" in ran.err, "holds totals" in ran.err) == (2, True, True)
    write("a.csv", "id,text,usd\n1,Late,3\n2,,3\n")
    ran = cli("validate", map_file, "-i", "docs=@a.csv")
    assert (ran.code, "text is empty in 1 of docs, at index 1." in ran.err) == (0, True)
    assert "write docs=@a.csv" in cli("run", map_file, "-i", "docs=a.csv").err


@pytest.mark.parametrize("pattern", ["*.txt", "**/*.txt", "[ab].txt"])
def test_a_folder_with_brackets_in_its_name_is_no_pattern(tmp_path, pattern):
    for folder, text in (("scan [2027]", "right"), ("scan 2", "wrong")):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "a.txt").write_text(text)
    assert gather_inputs([f"docs=@{tmp_path}/scan [2027]/{pattern}"]) == {"docs": ["right"]}
