import base64
import re
from dataclasses import replace

import numpy as np

from harken.audio.reading import read_audio
from harken.corpus.reading import Reader
from harken.recognizer.evaluation import Evaluation
from harken.report.pages import evaluation_page


def test_the_training_report_needs_no_other_file(trained):
    page = (trained / "report.html").read_text(encoding="utf-8")
    assert page.count('<img src="data:image/png') == 2
    assert all(link.startswith("data:") for link in re.findall(r'(?:src|href)="([^"]*)', page))


def test_the_worst_utterance_comes_first_with_its_audio_and_its_text_escaped(small_corpus, tmp_path):
    right, wrong, worst = (replace(item, text="a b c") for item in Reader().read(small_corpus)[:3])
    utterances = [right, wrong, replace(worst, id="<script>")]
    page = evaluation_page("<i>", Evaluation("m", "joint", utterances, ["a b c", "a c", "<img b"], 3, 1))
    assert not re.search("<script>|<i>|<img<", page)
    assert page.index("<del>a</del> <ins>&lt;img</ins> b <del>c</del>") < page.index("a <del>b</del> c")
    first, _ = re.findall(r'data:audio/flac;base64,([^"]*)', page)
    (tmp_path / "clip.flac").write_bytes(base64.b64decode(first))
    np.testing.assert_allclose(read_audio(tmp_path / "clip.flac"), worst.read(), atol=1e-4)
