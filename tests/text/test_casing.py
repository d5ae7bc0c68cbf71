import pytest

from harken.text.error_rates import word_error_rate
from harken.text.phones import PhoneVocabulary
from harken.text.scoring import normalized
from harken.text.vocabulary import BLANK, Vocabulary, VocabularyConfig
from harken.text.word_lists import Entry
from harken.text.words import clean


def compute_wer(reference, hypothesis, scoring="plain", language=None):
    return word_error_rate(*normalized([reference], [hypothesis], scoring, language)).percent


CASE_PAIRS = [
    ("KIRMIZI KİTABI ALDIM", "Kırmızı kitabı aldım", "tr"),
    ("IŞIK", "ışık", "tr"),
    ("Işık iki", "ışık İki", "tr"),
    ("İKİ", "iki", "tr"),
    ("İstanbul", "i\u0307stanbul", "tr"),
    ("QIZIL İŞIQ", "qızıl işıq", "az"),
    ("DIE STRASSE", "die Straße", "de"),
    ("STRAẞE", "Straße", "de"),
    ("ΟΔΟΣ", "οδος", "el"),
    ("I WENT TO İSTANBUL", "i went to Istanbul", "en"),
]


@pytest.mark.parametrize("gives_language", [False, True])
@pytest.mark.parametrize(
    ("first", "second", "language"), [*CASE_PAIRS, ("Η ΟΔΟΣ ΜΑΪΟΥ", "η οδός Μαΐου", "el")]
)
def test_case_is_never_an_error(first, second, language, gives_language):
    language = language if gives_language else None
    assert compute_wer(first, second, language=language) == 0
    assert compute_wer(second, first, language=language) == 0


@pytest.mark.parametrize(
    ("reference", "hypothesis", "language"),
    [
        ("kır", "kir", None),
        ("KIR", "kir", "tr"),
        ("KİR", "kır", None),
        ("Maße", "Masse", "de"),
        ("νόμος", "νομός", "el"),
    ],
)
def test_different_words_stay_different(reference, hypothesis, language):
    assert compute_wer(reference, hypothesis, language=language) == 100


@pytest.mark.parametrize(
    ("alphabet", "texts", "expected"),
    [
        ("IKR", ["kır kir", "iki"], ["KIR KİR", "İKİ"]),
        ("ikr", ["KIR KİR", "İki"], ["kır kir", "iki"]),
        ("IKR", ["it is in İzmir " + "a" * 200, "it"], ["IT IS IN IZMIR " + "A" * 200, "IT"]),
        ("ikr", ["Kadıköy", "I did"], ["kadıköy", "i did"]),
    ],
)
def test_a_single_case_vocabulary_keeps_dotted_and_dotless_i_apart(alphabet, texts, expected):
    vocabulary = Vocabulary.of([BLANK, " ", *alphabet], []).extended(texts)
    assert [vocabulary.decode(vocabulary.encode(text)) for text in texts] == expected


@pytest.mark.parametrize(
    ("pronunciations", "text"),
    [
        ({"KIR": "k 1 r", "KİR": "k i r"}, "kır kir"),
        ({"kır": "k 1 r", "kir": "k i r"}, "KIR KİR"),
        ({"STRASSE": "S t r a s @", "GROSS": "g r o s"}, "Straße groß"),
    ],
)
def test_pronunciations_are_found_in_any_case(pronunciations, text):
    lexicon = [Entry(word, tuple(phones.split()), "") for word, phones in pronunciations.items()]
    vocabulary = PhoneVocabulary.of_lexicon(lexicon, [text])
    phones = [vocabulary.tokens[label] for label in vocabulary.encode(text) if label > 1]
    assert phones == " ".join(pronunciations.values()).split()


@pytest.mark.parametrize("scoring", ["plain", "exact", "english"])
@pytest.mark.parametrize("mark", "\u200e\u200f\u061c\u202b\u202c\u2067\u2069\u200b\u00ad\ufeff\u2060")
def test_layout_characters_are_neither_scored_nor_learned(mark, scoring):
    for text in ("שלום עולם", "hello world", "ខ្ញុំទៅផ្សារ"):
        marked = f"{mark} {mark}{text[:2]}{mark}{text[2:]}{mark}"
        assert compute_wer(marked, text, scoring) == 0
        assert mark not in Vocabulary.learn([clean(marked)], VocabularyConfig()).tokens


@pytest.mark.parametrize(("text", "joiner"), [("می\u200cخواهم", "\u200c"), ("ශ්\u200dරී", "\u200d")])
def test_joiners_are_learned_and_count_only_in_exact_scoring(text, joiner):
    assert clean(text) == text
    assert compute_wer(text, text.replace(joiner, "")) == 0
    assert compute_wer(text, text.replace(joiner, ""), "exact") == 100
