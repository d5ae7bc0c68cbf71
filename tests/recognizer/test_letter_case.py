"""Hotwords, lexicons and n-gram models distinguish i from ı and ß from ss, and match their capitals."""

import pytest
from helpers import tiny_model

import harken
from harken.display import Display
from harken.recognizer.aid_loading import AidLoader, AidSources
from harken.search.guide import text_score
from harken.text.vocabulary import BLANK, Vocabulary

MIXED_CASE = "aeiıkmrsştßAEIİKMRSŞT"
TURKISH_CAPITALS = "AEIİKMRSŞT"
ASCII_CAPITALS = "AEIKMRST"

# The model's alphabet, the language, an entry, the outputs that it matches, and those that it does not.
CASES = [
    (MIXED_CASE, None, "kır", ["kır", "Kır", "KIR"], ["kir", "KİR"]),
    (MIXED_CASE, "tr", "kir", ["kir", "KİR"], ["kır", "KIR"]),
    (MIXED_CASE, None, "KİR", ["kir", "KİR"], ["kır"]),
    (MIXED_CASE, None, "ırk", ["ırk", "Irk"], ["irk", "İrk"]),
    (MIXED_CASE, None, "IŞIK", ["ışık", "Işık", "IŞIK"], []),
    (MIXED_CASE, "tr", "IŞIK", ["ışık", "Işık", "IŞIK"], []),
    (MIXED_CASE, "tr", "Iris", ["Iris", "iris"], []),
    (MIXED_CASE, None, "it", ["it", "It", "IT"], ["ıt"]),
    (MIXED_CASE, None, "Maße", ["maße", "Maße"], ["Masse"]),
    (MIXED_CASE, None, "Masse", ["masse", "MASSE"], ["Maße"]),
    (MIXED_CASE, None, "STRASSE", ["Straße", "Strasse"], []),
    (TURKISH_CAPITALS, None, "kir", ["KİR"], ["KIR"]),
    (TURKISH_CAPITALS, None, "kır", ["KIR"], ["KİR"]),
    (ASCII_CAPITALS, "tr", "kır", ["KIR"], []),
    (ASCII_CAPITALS, "tr", "kir", ["KIR"], []),
    (ASCII_CAPITALS, None, "Straße", ["STRASSE"], []),
    ("میرو\u200c", None, "\u200fمیروم", ["می\u200cروم"], []),
]


def load_scorer(directory, alphabet, kind, lines, language=None):
    """Return a function that scores a text, and one that applies the lexicon's spellings to it."""
    model = tiny_model()
    vocabulary = Vocabulary.of([BLANK, " ", *alphabet], [])
    model.vocabulary = vocabulary
    if kind == "lm":
        unigrams = [f"-1\t{word}" for word in ("<s>", "</s>", *lines)] + ["-5\t<unk>"]
        lines = ["\\data\\", f"ngram 1={len(unigrams)}", "", "\\1-grams:", *unigrams, "", "\\end\\"]
    path = directory / "entries.txt"
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    search = model.config.search.changed({"language": language, "lm_weight": 1, "word_bonus": 0})
    aids = AidLoader(model, Display()).load(AidSources(**{kind: path}), search)
    return (
        lambda text: text_score(aids.guide, tuple(vocabulary.encode(text))),
        lambda text: aids.text(vocabulary.encode(text)),
    )


@pytest.mark.parametrize(("kind", "threshold"), [("hotwords", 0), ("lexicon", -1), ("lm", -10)])
@pytest.mark.parametrize(("alphabet", "language", "entry", "matches", "mismatches"), CASES)
def test_an_entry_matches_its_word_in_any_case_and_no_other(
    tmp_path, kind, threshold, alphabet, language, entry, matches, mismatches
):
    score_text, _ = load_scorer(tmp_path, alphabet, kind, [entry], language)
    assert [text for text in matches + mismatches if score_text(text) > threshold] == matches


def test_a_lexicon_does_not_rewrite_a_word_into_its_minimal_pair(tmp_path):
    lines = ["Meter\tm a ß e", "Masse\tm a s s e", "ark\tK I R", "KİR\tk i r", "IRK\tı r k"]
    _, respell_text = load_scorer(tmp_path, MIXED_CASE, "lexicon", lines)
    assert respell_text("Masse maße kir kır Irk") == "Masse Meter kir ark Irk"


def test_an_estimated_model_reads_capital_i_by_the_whole_text(tmp_path):
    (tmp_path / "text.txt").write_text("KIR\nİKİ\nMaße\n", encoding="utf-8")
    harken.estimate_lm(tmp_path / "text.txt", tmp_path / "words.arpa", quiet=True)
    fields = set((tmp_path / "words.arpa").read_text(encoding="utf-8").split())
    assert fields & {"kır", "kir", "iki", "maße", "masse"} == {"kır", "iki", "maße"}
