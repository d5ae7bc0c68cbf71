"""How much a server takes on, and how it says no."""

from dataclasses import dataclass

from harken.errors import HarkenError

MOST_CONNECTIONS = 500
MOST_MESSAGE_BYTES = 2**20  # On a WebSocket.
MOST_FIELDS, MOST_FIELD_BYTES = 600, 100_000  # Of a form, besides its file.
SLOWEST_UPLOAD = 4000  # Bytes a second.
MOST_BEAM, MOST_HOTWORDS = 64, 5000  # That a request may ask for.


@dataclass(frozen=True)
class Limits:
    megabytes: float = 500  # Of an upload.
    minutes: float = 240  # Of a recording or a live stream.
    requests: int = 64  # Being uploaded, waiting or being recognised.
    streams: int = 100
    idle_seconds: float = 60  # For which a client may send nothing.
    shutdown_seconds: float = 5  # For which work continues after SIGTERM or Ctrl-C.

    def check_length(self, seconds: float) -> None:
        if seconds > 60 * self.minutes:
            raise Refusal(
                413, "audio_too_long", f"This server takes up to {self.minutes:g} minutes of audio."
            )


class Refusal(HarkenError):
    def __init__(self, status: int, code: str, message: str, parameter: str | None = None) -> None:
        super().__init__(message)
        self.status, self.code, self.parameter = status, code, parameter


FAILURE = Refusal(500, "server_error", "The server failed. Its log has the cause.")


def status_of(error: HarkenError) -> int:
    return error.status if isinstance(error, Refusal) else 400


def error_body(error: HarkenError) -> dict[str, dict[str, str | None]]:
    """In OpenAI's shape."""
    code, parameter = (error.code, error.parameter) if isinstance(error, Refusal) else (None, None)
    kind = "server_error" if status_of(error) >= 500 else "invalid_request_error"
    return {"error": {"message": str(error), "type": kind, "param": parameter, "code": code}}
