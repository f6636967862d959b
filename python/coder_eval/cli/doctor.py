"""`doctor`: what this machine can run, and how to fix the rest."""

import typer

commands = typer.Typer()


@commands.command()
def doctor() -> None:
    """Show which agents, credentials, isolation and container engine this machine has."""
    import anyio

    from coder_eval.environment import load_environment
    from coder_eval.executor.station.scratch import scratch_folder
    from coder_eval.harnesses.survey import survey

    with scratch_folder() as scratch:
        sections = anyio.run(survey, load_environment(), scratch)
    for title, findings in sections.items():
        print(title)
        for finding in findings:
            detail = finding.detail.replace("\n", "\n" + " " * 24)
            print(f"  {'ok' if finding.works else 'no':<4}{finding.name:<17} {detail}")
