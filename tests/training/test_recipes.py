import pytest
import torch

from harken import HarkenError
from harken.model.model import Model
from harken.text.vocabulary import Vocabulary
from harken.training.muon import Muon
from harken.training.presets import PRESETS, epochs_for, preset_for, preset_recipe


def test_the_paper_preset_is_the_papers():
    recipe = preset_recipe("paper").model_dump()
    expected = {
        "features": {"mels": 40, "deltas": True, "normalization": "corpus", "normalize_peak": False},
        "encoder": {
            "kind": "lstm",
            "layers": 4,
            "width": 320,
            "subsampling": 4,
            "pyramid": False,
            "causal": False,
            "dropout": 0,
        },
        "attention": {
            "kind": "lstm",
            "width": 320,
            "scoring": "location",
            "location_filters": 10,
            "location_reach": 100,
            "sharpening": 2,
            "window": None,
            "heads": 1,
            "scheduled_sampling": 0,
            "label_smoothing": 0,
            "dropout": 0,
        },
        "search": {
            "decode": "attention",
            "beam": 20,
            "length_bonus": 0.1,
            "end_margin": None,
            "ctc_best_path": True,
        },
        "vocabulary": {"units": "characters"},
        "augmentation": {
            "speed": 0,
            "frequency_warp": 0,
            "frequency_masks": 0,
            "time_masks_per_second": 0,
            "noise_probability": 0,
            "silence_probability": 0,
            "join_probability": 0,
        },
        "training": {
            "optimizer": "adadelta",
            "learning_rate": 1,
            "schedule": "constant",
            "gradient_clip": 5,
            "weight_decay": 0,
            "uniform_init": 0.1,
            "average": False,
            "mwer": 0,
            "precision": "float32",
        },
    }
    assert {
        section: {name: recipe[section][name] for name in expected[section]} for section in expected
    } == expected
    assert recipe["ctc_weight"] == 0.2
    assert recipe["transducer"] is None


def test_every_preset_builds_and_the_sizes_grow():
    sizes = {}
    for name in PRESETS:
        recipe = preset_recipe(name)
        model = Model(recipe, Vocabulary.learn(["abc"], recipe.vocabulary))
        assert not any(isinstance(module, torch.nn.BatchNorm1d) for module in model.modules())
        sizes[name] = sum(parameter.numel() for parameter in model.parameters())
    assert sizes["small"] < sizes["medium"] < sizes["large"]
    assert [*map(preset_for, (0.5, 100, 1000))] == ["small", "medium", "large"]
    assert epochs_for(0.1) > epochs_for(5) > epochs_for(1000)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"encoder.layer": 2}, "encoder: there is no setting 'layer'; did you mean 'layers'"),
        ({"encoder.layers": 0}, "encoder.layers: .* 1, not 0"),
        ({"encoder.width": 145}, "multiple of heads"),
        ({"encoder.kind": "gru"}, "conformer, lstm"),
        ({"ctc_weight": float("nan")}, "ctc_weight"),
        ({"ctc_weight.x": 1}, "ctc_weight"),
    ],
)
def test_a_bad_setting_is_explained(changes, message):
    with pytest.raises(HarkenError, match=message):
        preset_recipe("small").changed(changes)


def test_changing_a_sections_kind_drops_the_old_kinds_settings():
    encoder = preset_recipe("medium").changed({"encoder.layers": 2, "encoder.kind": "lstm"}).encoder
    assert (encoder.kind, encoder.layers, encoder.width) == ("lstm", 2, 320)


def test_muon_steps_as_torchs_does():
    torch.manual_seed(0)
    ours = [torch.randn(shape, requires_grad=True) for shape in [(16, 48), (48, 16), (8, 8)]]
    start, theirs = ([matrix.detach().clone().requires_grad_() for matrix in ours] for _ in range(2))
    optimizers = (
        Muon(ours, 0.1, 0.1, torch.float32),
        torch.optim.Muon(theirs, 0.1, 0.1, adjust_lr_fn="match_rms_adamw"),
    )
    for _ in range(3):
        for mine, other in zip(ours, theirs, strict=True):
            mine.grad = torch.randn_like(mine)
            other.grad = mine.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    for mine, other, first in zip(ours, theirs, start, strict=True):
        assert (mine - other).norm() < 0.05 * (other - first).norm()
