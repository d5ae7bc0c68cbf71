from helpers import tone_corpus

from harken.cli.demo import demo
from harken.corpus.formats.manifest import write_manifest
from harken.corpus.reading import Reader
from harken.demo.corpus import make_corpus
from harken.display import Display


def test_the_corpus_has_many_audible_voices_and_none_in_two_splits(tmp_path):
    make_corpus(tmp_path, Display(), calls_per_voice=1)
    splits = [Reader().read(tmp_path / f"{name}.jsonl") for name in ("train", "dev", "test")]
    voices = [{utterance.speaker for utterance in split} for split in splits]
    assert len(set.union(*voices)) == sum(map(len, voices)) > 90
    assert all(0.5 < item.seconds < 8 and item.read().max() > 0.05 for split in splits for item in split)


def test_the_demo_does_not_present_an_untrained_model_as_a_result(tmp_path, monkeypatch, capsys):
    def make_small_corpus(directory, display):
        utterances = Reader().read(tone_corpus(directory, 6, seed=0))
        write_manifest(directory / "train.jsonl", utterances[:4])
        write_manifest(directory / "dev.jsonl", utterances[4:5])
        return {"test": utterances[5:]}

    monkeypatch.setattr("harken.demo.tour.make_corpus", make_small_corpus)
    demo(out=tmp_path, minutes=1e-6, quiet=True)
    stdout = capsys.readouterr().out
    assert stdout.index("did not get far enough") < stdout.index("WER")
    assert "learned too little" in stdout
    assert "--minutes" in stdout
    assert "Try:" not in stdout
