"""Speech from espeak-ng, called through ctypes. The constants are from its speak_lib.h."""

import ctypes
import os
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from harken.audio.samples import NO_SAMPLES, Samples, resample, to_mono
from harken.errors import HarkenError, needing_extra

_SYNCHRONOUS_OUTPUT = 2
_DO_NOT_EXIT = 0x8000
_RATE, _PITCH = 1, 3
_BY_CHARACTER = 1
_UTF8 = 1
_Callback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_short), ctypes.c_int, ctypes.c_void_p)


@cache
def synthesizer() -> Synthesizer:
    """The library's state is global, so a process has one."""
    return Synthesizer()


class Synthesizer:
    def __init__(self) -> None:
        with needing_extra("demo", "The demo"):
            import espeakng_loader
        data = Path(espeakng_loader.get_data_path())
        # The variant named "fast" sets its own speed, far beyond anyone's.
        self.voices = sorted(path.name for path in (data / "voices" / "!v").iterdir() if path.name != "fast")
        self._library = ctypes.CDLL(espeakng_loader.get_library_path())
        self._rate = self._library.espeak_Initialize(
            _SYNCHRONOUS_OUTPUT, 1000, os.fsencode(data), _DO_NOT_EXIT
        )
        if self._rate <= 0:
            raise HarkenError(
                f"espeak-ng could not load its voices from {data}. Install harken at a shorter path."
            )
        self._pieces: list[Samples] = []
        self._callback = _Callback(self._collect)  # Held here, or it would be freed while in use.
        self._library.espeak_SetSynthCallback(self._callback)

    def speak(self, text: str, voice: str, words_per_minute: int, pitch: int) -> Samples:
        if self._library.espeak_SetVoiceByName(f"en-us+{voice}".encode()):
            raise HarkenError(f"espeak-ng has no voice {voice!r}.")
        self._library.espeak_SetParameter(_RATE, words_per_minute, 0)
        self._library.espeak_SetParameter(_PITCH, pitch, 0)
        self._pieces = [NO_SAMPLES]
        spelling = text.encode()
        self._library.espeak_Synth(
            spelling, ctypes.c_size_t(len(spelling) + 1), 0, _BY_CHARACTER, 0, _UTF8, None, None
        )
        return resample(np.concatenate(self._pieces), self._rate)

    def _collect(self, samples: Any, count: int, events: Any) -> int:
        if samples and count > 0:
            self._pieces.append(to_mono(np.ctypeslib.as_array(samples, (count,))))
        return 0
