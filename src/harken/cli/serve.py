"""`harken serve`"""

import os
import signal
from typing import Annotated, Any

from typer import Option

from harken.cli.options import Recognition, with_recognition
from harken.display import Display
from harken.errors import needing_extra
from harken.server.limits import Limits


def _limit(text: str, least: float = 1) -> Any:
    return Option(min=least, help=text, rich_help_panel="Limits")


@with_recognition
def serve(
    recognition: Recognition,
    host: Annotated[
        str, Option(help="The address to listen on. Any but loopback needs a key.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any that is free.")] = 8000,
    api_key: Annotated[str | None, Option(envvar="HARKEN_API_KEY", help="What clients must send.")] = None,
    most_megabytes: Annotated[float, _limit("Of an upload.", 0.01)] = Limits.megabytes,
    most_minutes: Annotated[float, _limit("Of a recording or a live stream.", 0.01)] = Limits.minutes,
    most_requests: Annotated[int, _limit("Recordings in hand at once.")] = Limits.requests,
    most_streams: Annotated[int, _limit("Live streams at once.")] = Limits.streams,
) -> None:
    """Offer a model as OpenAI's transcription API, as a WebSocket for live audio, and as a web page."""
    with needing_extra("serve", "The server"):
        from harken.server.running import create_server, listen
    from harken.kernels.process import tune_process_for_serving

    tune_process_for_serving()
    limits = Limits(most_megabytes, most_minutes, most_requests, most_streams)
    with listen(host, port, api_key) as listener:
        server = create_server(recognition.load(), recognition.search, limits, api_key)
        address = f"[{host}]" if ":" in host else host
        Display().warn(f"Serving at http://{address}:{listener.getsockname()[1]} (Ctrl-C stops it)")
        try:
            server.run([listener])
        except KeyboardInterrupt:
            # Every client has its answer. A normal exit would wait for the model's abandoned batch.
            os._exit(128 + signal.SIGINT)
