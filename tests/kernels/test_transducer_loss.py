import pytest
import torch

from harken.kernels import transducer_loss
from harken.kernels.transducer_lattice import sum_paths
from harken.kernels.transducer_loss import Joint, label_shares, transducer_log_likelihood

JOINTS = [
    Joint(blank=0),
    Joint(blank=3, activation="relu"),
    Joint(blank=0, durations=(1,)),
    Joint(blank=0, durations=(0, 1, 2)),
    Joint(blank=3, activation="relu", durations=(1, 3)),
]
# An ordinary utterance, an empty text, more labels than frames, and a single frame.
FRAMES, LENGTHS = torch.tensor([5, 3, 2, 1]), torch.tensor([3, 0, 4, 1])
LABELS = torch.tensor([[1, 2, 2, 0], [0, 0, 0, 0], [2, 1, 1, 2], [1, 0, 0, 0]])


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda":
        request.getfixturevalue("gpu")
    return request.param


def random_inputs(joint):
    torch.manual_seed(0)
    shapes = [(4, 5, 6), (4, 5, 6), (4 + joint.duration_outputs, 6), (4 + joint.duration_outputs,)]
    return [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]


def every_path(joint, row, frames, predictions, weight, bias):
    """The log probability of each path, walked one by one through the whole joint tensor."""
    activation = torch.tanh if joint.activation == "tanh" else torch.relu
    logits = activation(frames[row, :, None] + predictions[row]) @ weight.T + bias
    of_labels = logits[..., :4].log_softmax(dim=2)
    of_durations = logits[..., 4:].log_softmax(dim=2) if joint.duration_outputs else 0 * logits[..., :1]

    def walk(frame, place, score):
        if frame >= FRAMES[row]:
            yield from [score] if place == LENGTHS[row] else []
            return
        for index, duration in enumerate(joint.durations or [None]):
            timed = score + of_durations[frame, place, index]
            if duration != 0:
                yield from walk(frame + (duration or 1), place, timed + of_labels[frame, place, joint.blank])
            if place < LENGTHS[row]:
                yield from walk(
                    frame + (duration or 0), place + 1, timed + of_labels[frame, place, LABELS[row, place]]
                )

    return list(walk(0, 0, 0))


@pytest.mark.parametrize("joint", JOINTS)
@pytest.mark.parametrize("tile_values", [20, 2**20])
def test_likelihood_and_gradient_equal_the_sum_over_every_path(joint, tile_values, device, monkeypatch):
    for name in ("_CPU_TILE_VALUES", "_GPU_TILE_VALUES"):
        monkeypatch.setattr(transducer_loss, name, tile_values)
    inputs = random_inputs(joint)
    ours = transducer_log_likelihood(
        joint, *(each.to(device) for each in (LABELS, FRAMES, LENGTHS, *inputs))
    ).cpu()
    for row in range(4):
        gradients = torch.autograd.grad(ours[row], inputs, retain_graph=True)
        if paths := every_path(joint, row, *inputs):
            expected = torch.stack(paths).logsumexp(dim=0)
            torch.testing.assert_close(ours[row], expected)
            torch.testing.assert_close(gradients, torch.autograd.grad(expected, inputs))
        else:
            assert ours[row] == -torch.inf
            assert not any(gradient.any() for gradient in gradients)
    assert ours[2].isfinite() == (0 in joint.label_steps)


@pytest.mark.parametrize("joint", JOINTS)
def test_gradcheck(joint):
    def likelihood(*inputs):
        return transducer_log_likelihood(joint, LABELS, FRAMES, LENGTHS, *inputs).clamp(min=-1e9)

    assert torch.autograd.gradcheck(likelihood, random_inputs(joint))


@pytest.mark.parametrize("joint", JOINTS[::3])
def test_the_gpu_sums_a_lattice_wider_than_a_warp_as_the_cpu_does(joint, gpu):
    torch.manual_seed(0)
    sizes = torch.tensor([[20, 40], [0, 1], [0, 2], [7, 3]])
    scores = 4 * torch.randn(int(sizes.prod(dim=1).sum()), 2 + len(joint.blank_steps)) - 20
    steps = joint.blank_steps, joint.label_steps
    found = [each.cpu() for each in sum_paths(scores.cuda(), sizes.cuda(), *steps)]
    torch.testing.assert_close(found, sum_paths(scores, sizes, *steps))


def test_each_label_is_spelled_exactly_once(device):
    inputs = (each.to(device) for each in (LABELS, FRAMES, LENGTHS, *random_inputs(JOINTS[0])))
    shares = label_shares(JOINTS[0], *inputs).cpu()
    torch.testing.assert_close(shares.sum(dim=2), (LABELS > 0).double())
