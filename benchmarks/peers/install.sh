#!/bin/sh
# Install the rivals in an environment of their own (about 6 GB). They are never dependencies of harken.
# They need Python 3.12: flashlight-text, and the numpy that pyctcdecode takes, have no later builds.
set -eu
python=${PEERS_PYTHON:-python3.12}
"$python" -m venv "$1"
cd "$1"
bin/pip install torch==2.14.1 torchaudio==2.11.0 flashlight-text transformers==5.27.1 \
    ctranslate2 faster-whisper kaldi-native-fbank \
    configargparse editdistance einops h5py humanfriendly hydra-core kaldiio librosa matplotlib omegaconf \
    opt-einsum pyyaml sentencepiece soundfile torch-complex tqdm typeguard
bin/pip install --no-deps espnet==202611 omniio
# pyctcdecode needs numpy below 2.
"$python" -m venv pyctcdecode
pyctcdecode/bin/pip install torch==2.13.0 pyctcdecode kenlm
