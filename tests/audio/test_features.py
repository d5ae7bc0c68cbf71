import kaldi_native_fbank as kaldi
import numpy as np
import pytest
from helpers import SPEECH, needs_speech

from harken.audio.features import FeatureConfig, log_mel
from harken.audio.reading import read_audio


def kaldi_log_mel(samples, mels):
    options = kaldi.FbankOptions()
    options.frame_opts.dither = 0
    options.frame_opts.snip_edges = False
    options.mel_opts.num_bins = mels
    options.mel_opts.high_freq = 7600
    bank = kaldi.OnlineFbank(options)
    bank.accept_waveform(16_000, samples.tolist())
    bank.input_finished()
    return np.array([bank.get_frame(index) for index in range(bank.num_frames_ready)]).reshape(-1, mels)


@pytest.mark.parametrize("mels", [40, 80])
@pytest.mark.parametrize("length", [0, 79, 80, 160, 399, 16_001, 340_000])
def test_features_equal_kaldis(length, mels):
    samples = np.random.default_rng(length).uniform(-0.4, 0.5, length).astype(np.float32)
    features = log_mel(samples, FeatureConfig(mels=mels))
    assert features.shape == (FeatureConfig().frame_count(length), mels)
    np.testing.assert_allclose(features, kaldi_log_mel(samples, mels), atol=5e-3)


@needs_speech
def test_features_of_real_speech_equal_kaldis():
    samples = read_audio(SPEECH / "librispeech/train/19-198-0001.opus")
    np.testing.assert_allclose(log_mel(samples, FeatureConfig()), kaldi_log_mel(samples, 80), atol=5e-3)


def test_peak_normalisation_undoes_gain_and_leaves_the_samples_alone():
    samples = np.random.default_rng(0).uniform(-0.5, 0.5, 4000).astype(np.float32)
    original, config = samples.copy(), FeatureConfig(normalize_peak=True)
    np.testing.assert_allclose(log_mel(samples * 1e-4, config), log_mel(samples, config), atol=1e-3)
    assert (samples == original).all()
