import pytest

from harken.errors import HarkenError
from harken.search.arpa import read_arpa
from harken.text.phones import PhoneVocabulary
from harken.text.word_lists import read_hotwords, read_lexicon

NAMES = {"Siobhan": 1, "Port Harcourt": 1}
WEIGHTED_NAMES = {"Siobhan": 2, "Port Harcourt": 0.5}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *(
            (f"Siobhan{separator}Port Harcourt", NAMES)
            for separator in (",", ", ", "; ", "\t", " | ", "、", "،")
        ),
        ("Siobhan,\nPort Harcourt,", NAMES),
        ("1. Siobhan\n2. Port Harcourt", NAMES),
        ('["Siobhan", "Port Harcourt"]', NAMES),
        ("Siobhan: 2, Port Harcourt: 0,5", WEIGHTED_NAMES),
        ("Siobhan,2\nPort Harcourt,5E-01", WEIGHTED_NAMES),
        ("Siobhan;2\n;\nPort Harcourt;0,5", WEIGHTED_NAMES),
        ('"Siobhan","2"\n"Port Harcourt","0,5"', WEIGHTED_NAMES),
        ('"Doe, Jane": 2\n"Roe, Richard"', {"Doe, Jane": 2, "Roe, Richard": 1}),
        ("Cyberpunk: 2077\nBlade Runner: 2049: 2", {"Cyberpunk: 2077": 1, "Blade Runner: 2049": 2}),
        ("1,000 Islands, COVID-19, 747, O'Neil", {"1,000 Islands": 1, "COVID-19": 1, "747": 1, "O'Neil": 1}),
        (", ".join(f"name{number}" for number in range(99)), {f"name{number}": 1 for number in range(99)}),
    ],
)
def test_hotwords_are_read_alike_from_a_file_and_a_list(tmp_path, text, expected):
    (tmp_path / "hotwords.txt").write_text(text, encoding="utf-8")
    assert read_hotwords(tmp_path / "hotwords.txt") == expected
    assert read_hotwords(text.split("\n")) == expected


def test_a_hotword_table_is_read_by_its_header(tmp_path):
    path = tmp_path / "hotwords.csv"
    path.write_text('sep=;\nMy names\nWeight;Note;Phrase\n2;a;Siobhan\n# b\n0,5;;"Port\nHarcourt"\n')
    assert read_hotwords(path) == WEIGHTED_NAMES
    path.write_text("phrase,weight\nSiobhan,\nPort Harcourt,n/a\n")
    with pytest.raises(HarkenError, match=r"line 3: .* 'n/a', not a number"):
        read_hotwords(path)


def test_a_lexicon_with_swapped_columns_needs_a_header(tmp_path):
    (tmp_path / "lexicon.txt").write_text("k a t\tcat\nd o g\tdog\n")
    with pytest.raises(HarkenError, match="spelling before its word"):
        read_lexicon(tmp_path / "lexicon.txt")


def test_the_phrases_of_a_mapping_are_not_split():
    assert read_hotwords({"Doe, Jane: 2": 1}) == {"Doe, Jane: 2": 1}


def test_a_number_outside_the_weight_range_is_part_of_the_phrase_unless_it_has_a_column():
    expected = {"Apollo: 13": 1, "Offset: -11": 1, "Gemini": 10}
    assert read_hotwords(["Apollo: 13", "Offset: -11", "Gemini: 10"]) == expected
    with pytest.raises(HarkenError, match=r"from -10 to 10.*part of the phrase"):
        read_hotwords(["Apollo\t13"])


@pytest.mark.parametrize(
    "text",
    [
        "cat\tk a t\ndog\td o g",
        "Word,Pronunciation\ncat,k a t\n,\ndog,d o g",
        '"cat";"k a t"\n"dog";"d o g"',
        "My lexicon\n# Exported today\ncat\tk a t\ndog\td o g",
        "Title\nphones\tnote\tword\nk a t\tchecked\tcat\nd o g\t\tdog",
        "cat|k a t\ndog|d o g",
        "cat,k,a,t\ndog,d,o,g",
        "cat 1.0 k a t\ndog\t0.99\t0.1\t1.0\t1.0\td o g",
    ],
)
def test_a_lexicon_may_have_delimiters_a_header_or_probabilities(tmp_path, text):
    (tmp_path / "lexicon.txt").write_text(text)
    lexicon = PhoneVocabulary.of_lexicon(read_lexicon(tmp_path / "lexicon.txt"), []).lexicon
    assert [entry[:2] for entry in lexicon] == [("cat", ("k", "a", "t")), ("dog", ("d", "o", "g"))]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('a b\tx y\nc\t"x\nd\ty', [("a b", ("x", "y")), ("c", ('"x',)), ("d", ("y",))]),
        ("yes, no, maybe", [("yes", ()), ("no", ()), ("maybe", ())]),
        ("ta\t| a ;\nto\t, o", [("ta", ("|", "a", ";")), ("to", (",", "o"))]),
    ],
)
def test_a_lexicon_delimiter_must_directly_follow_the_word(tmp_path, text, expected):
    (tmp_path / "lexicon.txt").write_text(text)
    assert [entry[:2] for entry in read_lexicon(tmp_path / "lexicon.txt")] == expected


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("ngram 1=0\nngram 2=1\n\\1-grams:\n\\2-grams:\n-1 a b", "no 1-grams"),
        ("ngram 2=1\n\\2-grams:\n-1 a b", "no 1-grams"),
        ("ngram 1=1\nngram 2=1\n\\1-grams:\n-1 a\n\\2-grams:\n-1 a b", "line 7 has a word that is not among"),
        ("ngram 1=1\n\\1-grams:\nx a", "line 4 is not a 1-gram"),
    ],
)
def test_a_complete_but_invalid_arpa_file_is_not_called_truncated(tmp_path, body, cause):
    (tmp_path / "lm.arpa").write_text(f"\\data\\\n{body}\n\\end\\\n")
    with pytest.raises(HarkenError, match=cause):
        read_arpa(tmp_path / "lm.arpa", lambda _: None)
