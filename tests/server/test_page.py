import shutil
from pathlib import Path

import pytest
from helpers import with_pauses, write_wav
from playwright.sync_api import expect, sync_playwright

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not on the PATH")

OFFLINE = [
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    return write_wav(tmp_path_factory.mktemp("page") / "<b>talk.wav", with_pauses("", "ab дc", "ca b"))


@pytest.fixture(scope="module")
def browser(recording):
    fake = ["--use-fake-ui-for-media-stream", "--use-fake-device-for-media-stream"]
    with sync_playwright() as playwright:
        arguments = [*OFFLINE, *fake, f"--use-file-for-fake-audio-capture={recording}%noloop"]
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=arguments)


@pytest.fixture
def page(browser):
    page, hosts, errors = browser.new_page(), set(), []
    page.on(
        "request", lambda request: hosts.add(request.url.split("/")[2]) if "://" in request.url[:30] else None
    )
    page.on("pageerror", lambda error: errors.append(error))
    expect.set_options(timeout=30_000)
    yield page
    assert not errors and hosts == {page.url.split("/")[2]}
    page.close()


def check_playing_and_downloads(page):
    word = page.locator(".word").nth(2)
    word.click()
    expect(word).to_have_class("word playing")
    expect(word).to_have_class("word")
    end = float(word.get_attribute("data-end"))
    assert page.locator("#player").evaluate("player => [player.paused, player.currentTime]") == [
        True,
        pytest.approx(end, abs=0.4),
    ]
    with page.expect_download() as download:
        page.get_by_text("WebVTT").click()
    assert "ca b" in Path(download.value.path()).read_text(encoding="utf-8")


def test_a_file_gives_shaded_words_that_can_be_heard(serve, trained, page, recording):
    page.goto(f"http://{serve(trained)}")
    page.set_input_files("#file", {"name": "<i>.wav", "mimeType": "audio/wav", "buffer": b"no sound " * 99})
    expect(page.get_by_role("status")).to_contain_text("Cannot read <i>.wav")
    truncated = recording.read_bytes()[: recording.stat().st_size // 2]
    page.set_input_files("#file", {"name": "<u>.wav", "mimeType": "audio/wav", "buffer": truncated})
    expect(page.locator("#status.error")).to_contain_text("<u>.wav")
    expect(page.locator("#transcript")).to_contain_text("ab")
    page.set_input_files("#file", recording)
    expect(page.get_by_role("status")).to_have_text("Done.")
    expect(page.locator("#transcript")).to_have_text("ab дc ca b")
    assert (
        0 <= float(page.locator(".word").first.evaluate("word => word.style.getPropertyValue('--doubt')")) < 1
    )
    check_playing_and_downloads(page)


def test_the_microphone_gives_words_while_it_listens_and_a_key_is_asked_for(serve, live_model, page):
    page.goto(f"http://{serve(live_model, api_key='open sesame')}")
    page.get_by_label("API key").fill("open sesame")
    page.get_by_role("button", name="Speak").click()
    expect(page.locator("#words")).to_have_text("ab дc ca b")
    page.get_by_role("button", name="Stop").click()
    expect(page.get_by_role("status")).to_have_text("Done.")
    check_playing_and_downloads(page)
