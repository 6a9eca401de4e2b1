from support.desk_app import analyst
from warmfront import Pipeline, Step
from warmfront.simulator import ToolCall


def test_a_pipeline_runs_on_two_worker_processes(cluster, sim):
    workers = cluster.start_workers(
        2, "support.desk_app", WARMFRONT_CONCURRENCY="2", GEMINI_API_KEY=""
    )
    sim.script = lambda r: r.tool_results[0].text if r.tool_results else ToolCall("whoami", {})
    parts = [Step(f"part{n}", agent=analyst, task=f"Part {n} of {{{{topic}}}}") for n in range(8)]
    last = Step("last", agent=analyst, task="Sum up.", needs=[part.name for part in parts])

    client = cluster.client()
    result = client.submit(Pipeline(name="desk", steps=[*parts, last]), {"topic": "t"}).result(60)

    assert {output.text for output in result.outputs.values()} == {str(w.pid) for w in workers}
    assert round(client.usage().usd, 8) == round(sim.usd, 8)
