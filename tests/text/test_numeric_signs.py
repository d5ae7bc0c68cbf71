import pytest

from harken.text.scoring import normalized


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-5", "-5"),
        ("It is −5, or (–6).", "it is -5 or -6"),
        ("Down -$5, -.5 or .25.", "down -$5 -.5 or .25"),
        ("1/2 or 1⁄2, and/or 5‰", "1/2 or 1/2 and or 5‰"),
        ("气温-5度", "气温 -5 度"),
        ("3月-5月", "3 月 5 月"),
        ("COVID-19, pages 3-5 and 10%–20%", "covid 19 pages 3 5 and 10% 20%"),
        ("- 5 came - 6 left—7 stayed --8 slept...9 woke", "5 came 6 left 7 stayed 8 slept 9 woke"),
        ("-Yes.", "yes"),
    ],
)
def test_signs_that_change_a_number_are_scored_and_dashes_are_not(text, expected):
    assert normalized([text], [text]) == ([expected], [expected])


def test_english_scoring_still_equates_spellings_of_numbers():
    references, hypotheses = normalized(["twenty-five"], ["25"], "english")
    assert references == hypotheses
