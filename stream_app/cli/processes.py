"""Commands that keep running."""

import typer

from stream_app.cli.common import DefinitionsFile, read_definitions, with_settings
from stream_app.settings import Settings

commands = typer.Typer()


@commands.command()
@with_settings
def worker(settings: Settings, experiments: DefinitionsFile = None) -> None:
    """Count events from Kafka, publish decisions and serve /metrics."""
    definitions = read_definitions(experiments) if experiments else []

    from stream_app.worker.main import run_worker

    run_worker(settings, definitions)
