import pytest

from harken.text.scoring import normalized


@pytest.mark.parametrize(
    ("text", "scored"),
    [
        ("Hello, World! Love-making…", "hello world love making"),
        ("He said: ‘don’t go.’ 'Fine'", "he said don't go fine"),
        ("<NOISE> yes [door slams] no", "yes no"),
        ("नमस्ते, दुनिया।", "नमस्ते दुनिया"),
        ("Tiếng Việt; ᾠδή ΟΔΟΣ", "tiếng việt ᾠδή οδοσ"),
        ("k'ab' ha' Hawaiʻi", "k'ab' ha' hawaiʻi"),
        ("'oku 'i ai", "'oku 'i ai"),
        ("O'odham ce:mo'o ka:", "o'odham ce:mo'o ka:"),
        ("你好，世界。用 Python。", "你好世界用 python"),
        ("3.5% of AT&T, at 10:30.", "3.5% of at&t at 10:30"),
        ("ʼa baʼ", "'a ba'"),
        ("İstanbul", "istanbul"),
    ],
)
def test_case_punctuation_and_tags_go_and_letters_stay(text, scored):
    assert normalized([text], [text]) == ([scored], [scored])


def test_exact_scoring_drops_only_tags():
    assert normalized(["Yes, <NOISE> a < b."], [], "exact")[0] == ["Yes, a < b."]


def test_english_equates_numbers_and_titles():
    references, hypotheses = normalized(
        ["mister smith paid twenty one dollars"], ["Mr. Smith paid $21."], "english"
    )
    assert references == hypotheses
