"""Reports of runs that the executor really made."""

from coder_eval import reports
from tests.project import scripted


def test_a_datasets_thresholds_decide_a_gated_run(project):
    rows = [{"id": f"r{n}", "truth": truth, "answer": answer} for n, (truth, answer) in enumerate(["yy", "yn", "nn"])]
    label = {"type": "classification_match", "description": "label", "path": "out.txt", "allowed_labels": ["y", "n"]}
    project.write("gated.yaml", {"experiment_id": "e", "variants": [{"variant_id": "v"}], "gate": {"min_pass_rate": 0}})
    for recall, code in ((0.5, 0), (0.6, 1)):
        project.task(
            "mood",
            label | {"expected_label": "${row.truth}", "suite_thresholds": {"recall.y": recall}},
            dataset={"rows": rows},
            initial_prompt="answer=${row.answer}",
            agent=scripted("sed -n 's/^answer=//p' > out.txt"),
        )
        run = project.run("-e", "gated.yaml")
        metrics = run.json("v/mood/suite.json")["criterion_aggregates"][0]["metrics"]
        assert (run.code, metrics["recall.y"], metrics["precision.n"]) == (code, 0.5, 0.5)


def test_an_outage_leaves_a_gated_run_undecided_until_the_task_is_rerun(project):
    project.write("gated.yaml", {"experiment_id": "e", "variants": [{"variant_id": "v"}], "gate": {"min_pass_rate": 1}})
    service = project.root.parent / "service-is-up"
    project.task("steady", agent=scripted("touch out.txt"))
    project.task("needy", agent=scripted("touch out.txt"), pre_run=[{"command": f"test -e {service}"}])
    first = project.run("-e", "gated.yaml")
    assert first.code == 3
    assert "1 of 1 scored, 1 unscored, so the rate over all trials is between 50% and 100%" in first.stdout

    service.touch()
    second = project.run("-e", "gated.yaml", "--reuse", first.run_dir)
    assert project.cli("gate", first.run_dir, second.run_dir).code == 0
    assert [trial.outcome for trial in reports.load([first.run_dir, second.run_dir]).trials] == ["passed", "passed"]
