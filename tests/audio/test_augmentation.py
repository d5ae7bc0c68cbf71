import numpy as np
import pytest
from helpers import write_wav

from harken.audio.augmentation import AugmentationConfig, Augmenter
from harken.audio.features import FeatureConfig, log_mel

FEATURES = np.random.default_rng(0).standard_normal((200, 80), np.float32)


def augment(features, frames=None, seed=0, **settings):
    augmenter = Augmenter(AugmentationConfig(**settings), FeatureConfig())
    return augmenter(features, frames or len(features), np.random.default_rng(seed))


def test_the_defaults_change_nothing():
    np.testing.assert_array_equal(augment(FEATURES), FEATURES)


def test_stretching_keeps_a_ramp_a_ramp():
    ramp = np.tile(np.linspace(0, 1, 200, dtype=np.float32)[:, None], 80)
    np.testing.assert_allclose(augment(ramp, 231)[:, 5], np.linspace(0, 1, 231), atol=1e-6)


def test_warping_moves_a_peak_both_ways_within_its_bound():
    peak = np.tile(-np.abs(np.arange(80, dtype=np.float32) - 50), (10, 1))
    places = [augment(peak, seed=seed, frequency_warp=0.1)[0].argmax() for seed in range(30)]
    assert 45 <= min(places) < 50 < max(places) <= 56


def test_masks_flatten_bands_and_spans_of_a_copy():
    original = FEATURES.copy()
    is_masked = augment(FEATURES, frequency_masks=2, time_masks_per_second=2) != original
    assert 0 < is_masked.all(axis=0).sum() <= 24
    assert 0 < is_masked.all(axis=1).sum() <= 60
    np.testing.assert_array_equal(FEATURES, original)


def test_the_background_has_none_of_the_loud_frames():
    speech = FEATURES + 10 * (np.arange(200)[:, None] > 40).astype("f")
    background = Augmenter(AugmentationConfig(), FeatureConfig()).without_speech(
        speech, np.random.default_rng(0)
    )
    assert background.shape == speech.shape
    assert background.max() < 5


def test_noise_added_to_features_matches_noise_added_to_the_waveform(tmp_path):
    random = np.random.default_rng(0)
    noise = random.uniform(-0.1, 0.1, 64_000).astype(np.float32)
    speech = (0.3 * np.sin(np.arange(64_000) * 0.6)).astype(np.float32)
    clean = log_mel(speech, FeatureConfig())
    mixed = log_mel(speech + noise, FeatureConfig())
    snr = 10 * np.log10(np.exp(clean).mean() / np.exp(log_mel(noise, FeatureConfig())).mean())
    write_wav(tmp_path / "noise.wav", noise / 4)
    augmented = augment(clean, noise_probability=1, noise=str(tmp_path), snr_db=(snr, snr))
    assert augmented.mean(axis=0) == pytest.approx(mixed.mean(axis=0), abs=0.25)
