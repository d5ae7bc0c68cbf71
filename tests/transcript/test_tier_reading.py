from itertools import permutations

import pympi
import pytest

from harken.errors import HarkenError
from harken.transcript.annotations import read_annotations

LABEL = 'turn to\n-5\nxmin = 1e-05\n"degrees"\n! [1]'


def write_text_grid(path, mode):
    grid = pympi.TextGrid(xmax=5)
    grid.add_tier("events", "TextTier").add_point(1, "H")
    grid.add_tier("speech").add_interval(0.5, 2, LABEL)
    grid.to_file(path, mode=mode)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("mode", ["normal", "short", "binary"])
def test_numbers_and_quotes_in_a_label_are_text(tmp_path, mode):
    write_text_grid(tmp_path / "a.TextGrid", mode)
    assert [each[:3] for each in read_annotations(tmp_path / "a.TextGrid")] == [
        (" ".join(LABEL.split()), 0.5, 2)
    ]


GRID_HEADER = (
    'File type = "ooTextFile"\nObject class = "TextGrid"\n-1 5 <exists> 1 ! 1 tier\n"IntervalTier" "t" -1 5\n'
)


def test_a_text_grid_is_free_form(tmp_path):
    (tmp_path / "a.TextGrid").write_text(GRID_HEADER + '2\n\n-1 1,5 "a"\nxmin=1.5 xmax=2e0 text="b"')
    assert [each[:3] for each in read_annotations(tmp_path / "a.TextGrid")] == [("a", 0, 1.5), ("b", 1.5, 2)]


@pytest.mark.parametrize("body", ['1\n0 1 "a"\n1 2 "b"', '2\n0 1\n"say "a" now"\n1 2 "b"'])
def test_a_wrong_size_or_stray_quote_is_refused_by_line(tmp_path, body):
    (tmp_path / "a.TextGrid").write_text(GRID_HEADER + body)
    with pytest.raises(HarkenError, match="line 7"):
        read_annotations(tmp_path / "a.TextGrid")


def format_elan(**tiers):
    content = """<ANNOTATION_DOCUMENT><TIME_ORDER><TIME_SLOT TIME_SLOT_ID="ts1" TIME_VALUE="0"/>
    <TIME_SLOT TIME_SLOT_ID="ts2" TIME_VALUE="1000"/></TIME_ORDER><TIER TIER_ID="root"><ANNOTATION>
    <ALIGNABLE_ANNOTATION ANNOTATION_ID="a1" TIME_SLOT_REF1="ts1" TIME_SLOT_REF2="ts2"><ANNOTATION_VALUE/>
    </ALIGNABLE_ANNOTATION></ANNOTATION></TIER>"""
    for name, annotations in tiers.items():
        content += f'<TIER TIER_ID="{name}">'
        for identifier, parent, previous, text in annotations:
            link = f'PREVIOUS_ANNOTATION="{previous}"' if previous else ""
            content += (
                f'<ANNOTATION><REF_ANNOTATION ANNOTATION_ID="{identifier}" ANNOTATION_REF="{parent}" {link}>'
                f"<ANNOTATION_VALUE>{text}</ANNOTATION_VALUE></REF_ANNOTATION></ANNOTATION>"
            )
        content += "</TIER>"
    return content + "</ANNOTATION_DOCUMENT>"


@pytest.mark.parametrize(
    "words",
    [*permutations([("a4", "a1", None, "one"), ("a2", "a1", "a4", "two"), ("a3", "a1", "a2", "three")])],
)
def test_elan_subdivisions_follow_previous_annotation_at_every_level(tmp_path, words):
    parts = [
        ("a5", "a3", None, "d"),
        ("a6", "a4", "a7", "b"),
        ("a8", "a2", None, "c"),
        ("a7", "a4", None, "a"),
    ]
    (tmp_path / "a.eaf").write_text(format_elan(words=words, parts=parts))
    assert [each.text for each in read_annotations(tmp_path / "a.eaf", ["words"])] == ["one two three"]
    assert [each.text for each in read_annotations(tmp_path / "a.eaf", ["parts"])] == ["a b c d"]


def test_circular_elan_subdivisions_are_refused(tmp_path):
    (tmp_path / "a.eaf").write_text(format_elan(words=[("a2", "a1", "a3", "x"), ("a3", "a1", "a2", "y")]))
    with pytest.raises(HarkenError, match="circle"):
        read_annotations(tmp_path / "a.eaf")
