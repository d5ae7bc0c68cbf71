import shutil

import pytest
from helpers import SMALL_ENOUGH, sung, tiny_model

import harken
from harken.corpus.reading import Reader
from harken.export import onnx_files
from harken.export.layouts import choose_layout
from harken.export.run import export
from harken.export.sherpa import Exported, token_file
from harken.model.folder import save_model
from harken.text.error_rates import character_error_rate


def check_same_text(model, out, corpus, **search):
    utterances = Reader().read(corpus)
    ours = [each.text for each in harken.load(model).transcribe(utterances, beam=1, **search)]
    for size in (1, 7):
        batches = [[each.read() for each in utterances[start : start + size]] for start in range(0, 20, size)]
        assert [text for batch in map(Exported(out).transcribe, batches) for text in batch] == ours


def assert_nothing_private(output_directory, model_directory):
    """Stack traces would name source files, and the dev set its recordings."""
    private_strings = [str(model_directory.parent), "site-packages", ".harken-", '.py"', ".py:", ".wav"]
    for path in output_directory.iterdir():
        assert path.suffix == ".onnx" or path.name in ("tokens.txt", "export.json")
        content = path.read_bytes()
        assert not [string for string in private_strings if string.encode() in content]


def test_a_joint_model_exports_its_ctc_head_and_says_what_stays(trained, small_corpus, tmp_path, capsys):
    export(trained, tmp_path)
    said = capsys.readouterr().err
    assert "sherpa-onnx has WER" in said and "Left behind: the attention head, any language model" in said
    check_same_text(trained, tmp_path, small_corpus, decode="ctc")
    assert_nothing_private(tmp_path, trained)
    with pytest.raises(harken.HarkenError, match="in use"):
        export(trained, tmp_path)


@pytest.mark.parametrize(("head", "offline"), [("transducer", False), ("ctc", False), ("transducer", True)])
def test_a_streaming_model_gives_the_same_text_in_sherpa_onnx(
    live_model, small_corpus, tmp_path, head, offline
):
    export(live_model, tmp_path, head=head, offline=offline)
    assert_nothing_private(tmp_path, live_model)
    check_same_text(live_model, tmp_path, small_corpus, decode=head, chunk=None if offline else 0.28)


def test_int8_is_smaller_and_as_accurate(trained, small_corpus, tmp_path):
    export(trained, tmp_path, int8=True)
    utterances = Reader().read(small_corpus)
    texts = Exported(tmp_path).transcribe([each.read() for each in utterances])
    assert sum(text == each.text for text, each in zip(texts, utterances, strict=True)) >= 18
    assert b"MatMulInteger" in (tmp_path / "model.int8.onnx").read_bytes()
    assert_nothing_private(tmp_path, trained)


def test_an_export_that_does_not_match_is_not_kept(trained, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "harken.export.onnx_export.token_file", lambda *given: token_file(*given).replace("a", "x")
    )
    with pytest.raises(harken.HarkenError, match="too far apart"):
        export(trained, tmp_path / "out")
    assert not [*tmp_path.iterdir()]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"ctc_weight": 0}, "no transducer head, and it has no ctc head"),
        ({"ctc_weight": 0, "transducer.predictor": "lstm"}, "stateless predictor"),
        ({"features.high_hertz": 4000}, "7,600 Hz"),
        ({"features.filterbank": "whisper"}, "Whisper"),
    ],
)
def test_other_models_are_refused_with_the_cause(changes, cause):
    with pytest.raises(harken.HarkenError, match=cause):
        choose_layout(tiny_model(**changes), None, False, None)


def test_a_vocabulary_that_sherpa_onnx_would_take_for_bytes_or_split_survives(tmp_path):
    model = tiny_model("transformer", letters="ƙa [door slams]", **{"encoder.layers": 1})
    model.ctc.output.bias.data[model.vocabulary.encode("ƙ")] = 99
    save_model(model, tmp_path / "model")
    export(tmp_path / "model", tmp_path / "out")
    assert Exported(tmp_path / "out").transcribe([sung("ab")]) == ["ƙ"]


@pytest.fixture(scope="module")
def like_parakeet(train_corpus, tmp_path_factory):
    """Its blank is not last, as after labels have been added."""
    settings = {name: value for name, value in SMALL_ENOUGH.items() if name != "attention"} | {
        "features": {"filterbank": "nemo", "low_hertz": 0, "high_hertz": 8000, "normalize_peak": False},
        "features.normalization": "standard",
        "encoder.layers": 1,
        "encoder.positions": "relative",
        "encoder.stem": "separable",
        "transducer": {"predictor": "lstm", "width": 16, "joint_width": 32, "durations": [0, 1, 2]},
    }
    out = tmp_path_factory.mktemp("parakeet")
    harken.train(train_corpus, out, preset="transducer", epochs=16, settings=settings)
    return out


@pytest.mark.parametrize("head", ["transducer", "ctc"])
def test_parakeets_parts_go_into_nemos_layouts(like_parakeet, small_corpus, tmp_path, head):
    export(like_parakeet, tmp_path, head=head)
    ours = harken.load(like_parakeet).evaluate(small_corpus, decode=head, beam=1)
    theirs = Exported(tmp_path).transcribe([each.read() for each in ours.utterances])
    assert ours.cer < 20 and character_error_rate(ours.hypotheses, theirs).percent < 5


def test_speech_can_overrule_noise_about_int8(trained, small_corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_files, "_INT8_TOLERANCE", 1e-6)
    model = shutil.copytree(trained, tmp_path / "model", ignore=shutil.ignore_patterns("dev.jsonl"))
    with pytest.raises(harken.HarkenError, match="Give --check"):
        export(model, tmp_path / "out", int8=True)
    export(model, tmp_path / "out", int8=True, check=small_corpus)
