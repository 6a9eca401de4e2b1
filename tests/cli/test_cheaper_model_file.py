import pytest

TRIAGE = """name: triage
steps:
  - name: sort
    agent:
      name: sorter
      model: claude-sonnet-5-6
      output: {type: object, properties: {queue: {type: string}}}
    map_over: tickets
    task: "Sort: {{item}}"
    cheaper_model: claude-haiku-5-5
    agree_on: [queue]
"""


def test_validate_says_when_a_step_moves(cli, write):
    ran = cli("validate", write("triage.yaml", TRIAGE))
    assert "sort moves to claude-haiku-5-5 if 98% of answers agree on queue." in ran.out


@pytest.mark.parametrize(
    ("right", "wrong", "said"),
    [
        ("haiku-5-5", "haiku-55", "triage.yaml:10:20: Unknown model"),
        ("[queue]", "[queu]", "Did you mean 'queue'?"),
    ],
)
def test_validate_finds_a_misspelling(cli, write, right, wrong, said):
    ran = cli("validate", write("triage.yaml", TRIAGE.replace(right, wrong)))
    assert ran.code == 2 and said in ran.err and "?." not in ran.err
