"""The HTTP API's command."""

import typer

from stream_app.cli.common import with_settings
from stream_app.settings import Settings

commands = typer.Typer()


@commands.command()
@with_settings
def serve(settings: Settings) -> None:
    """Assign variants over OpenFeature's remote protocol, and serve state and /metrics."""
    from stream_app import logs
    from stream_app.web.server import run_server

    logs.configure(settings.log_level, settings.secrets())
    run_server(settings)
