"""Time 80 Kaldi filterbank features beside torchaudio and kaldi-native-fbank, from samples and from files."""

from pathlib import Path

import numpy as np
import torch
from harness import CACHE, arguments, fastest_of, run_side, write_wav

from harken.audio.features import FeatureConfig, log_mel
from harken.audio.reading import read_audio
from harken.corpus.reading import Reader


def features(paths: list[str]) -> dict[str, tuple[float, float, float]]:
    config, files = FeatureConfig(), [*map(Path, paths)]
    recordings = [*map(read_audio, files)]
    from_samples, found = fastest_of(lambda: [log_mel(each, config) for each in recordings], 5)
    from_files, _ = fastest_of(lambda: [log_mel(read_audio(each), config) for each in files], 2)
    return {"harken": (from_samples, from_files, float(found[0].mean()))}


def main() -> None:
    options = arguments(__doc__).parse_args()
    short, long = (Reader().read(options.speech / name / "test.jsonl") for name in ("an4", "librispeech"))
    write_wav(
        whole := CACHE / "quarter-hour.wav",
        np.concatenate([each.read() for each in long[:150]])[: 900 * 16_000],
    )
    inputs = {
        "AN4 test, FLAC": [each.audio for each in short],
        "Every fifth of LibriSpeech test, Opus": [each.audio for each in long[::5]],
        "A quarter of an hour, WAV": [whole],
    }
    for name, files in inputs.items():
        paths = [*map(str, files)]
        sides = run_side(None, "features", "features", paths=paths)
        sides |= run_side(options.peers, "peers.features_side", "features", paths=paths)
        ours, *theirs = sides.values()
        torch.testing.assert_close([each[2] for each in theirs], [ours[2]] * 2, atol=0.1, rtol=0)
        print(name)
        for side, (from_samples, from_files, _) in sides.items():
            print(
                f"  {side}: {1000 * from_samples:.0f} ms from samples, {1000 * from_files:.0f} ms from files"
            )
        ratios = (min(each[place] for each in theirs) / ours[place] for place in range(2))
        print("  {:.2f} and {:.2f} times the faster".format(*ratios), flush=True)


if __name__ == "__main__":
    main()
