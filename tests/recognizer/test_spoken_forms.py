import pytest

from harken.recognizer.alignment import align_text
from harken.text.words import split_words
from harken.transcript.transcript import Alternative, Transcript, Word

WORD_SECONDS = 0.4


def make_transcript(text):
    words = [
        Word(word, round(1 + WORD_SECONDS * index, 3), round(1 + WORD_SECONDS * (index + 1), 3), 1)
        for index, word in enumerate(split_words(text))
    ]
    return Transcript((Alternative(text, 0),), words[-1].end + 1, words=tuple(words))


# Bars separate spans that correspond.
PARALLEL_TEXTS = [
    (
        "it occurred august|27,|1868|on our way back",
        "IT OCCURRED AUGUST|TWENTY SEVENTH|EIGHTEEN SIXTY EIGHT|ON OUR WAY BACK",
    ),
    ("It was|105|and then it fell", "it was|one hundred and five|and then it fell"),
    ("1984|was the year of|42", "nineteen eighty four|was the year of|forty-two"),
    (
        "They paid|$21.50|for the|5%|stake",
        "they paid|twenty one dollars fifty cents|for the|five percent|stake",
    ),
    (
        "the sum of|1,234,567|was lost",
        "the sum of|one million two hundred thirty four thousand five hundred sixty seven|was lost",
    ),
    (
        "Then|Mr.|Smith|&|Dr.|Jones ran|5|km|with|Henry|VIII",
        "then|mister|smith|and|doctor|jones ran|five|kilometers|with|henry|the eighth",
    ),
    ("We met the|BBC|at|3:30|that day", "we met the|bee bee see|at|half past three|that day"),
    ("Take fruit,|e.g.|apples and pears", "take fruit|for example|apples and pears"),
    ("Это было в|1868|г.|на пути домой", "это было в|тысяча восемьсот шестьдесят восьмом|году|на пути домой"),
    ("Es kamen|z.B.|374|Gäste zum Fest", "es kamen|zum beispiel|dreihundertvierundsiebzig|gäste zum fest"),
    ("100|2055|1.5", "a hundred|two oh double five|one point five"),
    ("Il en reste|97|dans la boîte", "il en reste|quatre vingt dix sept|dans la boîte"),
    ("这件事发生在|1868|年的夏天", "这件事发生在|一八六八|年的夏天"),
    ("KIRMIZI KİTABI|25|LİRAYA ALDIM", "kırmızı kitabı|yirmi beş|liraya aldım"),
    ("ΟΔΟΣ ΑΘΗΝΑΣ|12|ΕΙΝΑΙ ΕΔΩ", "οδός Αθηνάς|δώδεκα|είναι εδώ"),
]


@pytest.mark.parametrize("is_reversed", [False, True])
@pytest.mark.parametrize("texts", PARALLEL_TEXTS, ids=lambda texts: texts[0])
def test_written_and_spoken_forms_get_the_same_times_and_the_phrase_is_kept(texts, is_reversed):
    reference, hypothesis = reversed(texts) if is_reversed else texts
    recognized = make_transcript(hypothesis.replace("|", " "))
    alignment = align_text(reference.replace("|", " "), recognized)
    assert not alignment.mismatches
    assert [utterance.text for utterance in alignment.utterances] == [reference.replace("|", " ")]

    def get_span_times(text, words):
        remaining = iter(words)
        spans = [[next(remaining) for _ in split_words(span)] for span in text.split("|")]
        return [time for span in spans for time in (span[0].start, span[-1].end)]

    expected = get_span_times(hypothesis, recognized.words)
    assert get_span_times(reference, alignment.transcript.words) == pytest.approx(expected, abs=0.01)


def test_a_wrong_number_is_timed_but_its_phrase_is_excluded():
    recognized = make_transcript("that was on august thirty first and then we left")
    alignment = align_text("that was on August 27 and then we left", recognized)
    assert alignment.transcript.words[4] == ("27", recognized.words[4].start, recognized.words[5].end, 0)
    assert not alignment.utterances


def test_a_numeral_is_timed_between_misrecognized_neighbors():
    recognized = make_transcript("it ocurd ogust twenty sevnth an our way back")
    alignment = align_text("it occurred August 27 on our way back", recognized)
    assert alignment.transcript.words[3][:3] == ("27", recognized.words[3].start, recognized.words[4].end)
    assert not alignment.mismatches


@pytest.mark.parametrize("is_reversed", [False, True])
@pytest.mark.parametrize(
    "texts",
    [
        (
            "and that was in 1868 on the way back",
            "and that was in eighteen sixty eight after supper on the way back",
        ),
        (
            "and that was in 1868 on the way back",
            "and that was in another country altogether on the way back",
        ),
        ("and that was in 1868 on the way back", "and that was in on the way back"),
        ("268441", "five five three five"),
        ("25", "guten morgen"),
        ("es kamen 7 Gäste zum Fest", "es kamen sieben wirklich ganz besonders nette gäste zum fest"),
        ("wählen Sie 5551234 oder 5559876", "der hund lief gestern abend durch den dunklen wald nach hause"),
        ("and then the cat. It sat on the mat", "and then the cat walked it sat on the mat"),
        ("and then Mr. Smith sat on the mat", "and then mister william smith sat on the mat"),
    ],
)
def test_a_numeral_or_abbreviation_does_not_hide_a_mismatch(texts, is_reversed):
    reference, hypothesis = reversed(texts) if is_reversed else texts
    alignment = align_text(reference, make_transcript(hypothesis))
    assert alignment.mismatches and not alignment.utterances
