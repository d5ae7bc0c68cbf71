"""Export a model in each way that it allows, and score sherpa-onnx beside harken's own greedy search."""

import argparse
import tempfile
from dataclasses import replace
from itertools import product
from pathlib import Path

import harken
from harken.corpus.reading import Reader
from harken.export.run import export
from harken.export.sherpa import Exported
from harken.recognizer.search_settings import FRAME_HEADS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("model")
    parser.add_argument("--precisions", nargs="+", default=["float32", "int8"])
    options = parser.parse_args()
    utterances, recognizer = Reader().read(options.manifest), harken.load(options.model, precision="float32")
    recordings, config = [each.read() for each in utterances], recognizer.model.config
    heads = [head for head in FRAME_HEADS if head in config.head_weights]
    for head, chunk in product(heads, [0.28, None] if config.encoder.causal else [None]):
        ours = recognizer.evaluate(utterances, decode=head, beam=1, chunk=chunk, vad=None if chunk else False)
        print(f"{head}, {'streaming' if chunk else 'offline'}: harken {ours.wer:.2f}%")
        for precision in options.precisions:
            with tempfile.TemporaryDirectory() as folder:
                export(
                    options.model,
                    folder,
                    int8=precision == "int8",
                    head=head,
                    offline=not chunk,
                    chunk=chunk,
                    quiet=True,
                )
                exported, rates = Exported(Path(folder), threads=2), []
                for size in (1, 7):
                    batches = (recordings[start : start + size] for start in range(0, len(recordings), size))
                    rates.append(
                        replace(
                            ours,
                            hypotheses=[text for batch in batches for text in exported.transcribe(batch)],
                        ).wer
                    )
                megabytes = sum(file.stat().st_size for file in Path(folder).iterdir()) / 1e6
            print(
                f"  {precision}, {megabytes:.1f} MB: {rates[0]:.2f}% singly, {rates[1]:.2f}% in sevens",
                flush=True,
            )


if __name__ == "__main__":
    main()
