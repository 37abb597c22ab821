import onnx
import pytest
import torch
from torch.testing import assert_close

import gradfuse
import gradfuse.torch

NAMES = ["x", "labels", "frames", "lengths"]


class Recognizer(torch.nn.Module):
    def __init__(self, reduction):
        super().__init__()
        self.linear = torch.nn.Linear(4, 6)
        self.loss = gradfuse.torch.CTCLoss(5, reduction, normalize=reduction == "mean")

    def forward(self, x, labels, frames, lengths):
        logits = self.linear(gradfuse.torch.layer_norm(x, [4]))
        scores = logits.log_softmax(-1) - 1  # The loss then shows whether it normalizes.
        return self.loss(scores.transpose(0, 1), labels, frames, lengths)


def batch(size, length, is_concatenated):
    labels = torch.randint(0, 5, (size * 3,) if is_concatenated else (size, 3))
    return torch.randn(size, length, 4), labels, torch.full([size], length), torch.full([size], 3)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [True, False])
@pytest.mark.parametrize(("reduction", "is_concatenated"), [("mean", False), ("none", True)])
def test_an_exported_model_has_our_node_and_runs(tmp_path, dynamo, reduction, is_concatenated):
    torch.manual_seed(0)
    model, path = Recognizer(reduction).eval(), tmp_path / "model.onnx"
    axes = [{0: "N", 1: "T"}, {0: "S" if is_concatenated else "N"}, {0: "N"}, {0: "N"}]
    open_dims = {"dynamic_shapes": axes} if dynamo else {"dynamic_axes": dict(zip(NAMES, axes))}
    example = batch(2, 9, is_concatenated)
    torch.onnx.export(model, example, path, input_names=NAMES, dynamo=dynamo, **open_dims)
    assert ("gradfuse", "CTCLoss") in [(it.domain, it.op_type) for it in onnx.load(path).graph.node]

    inputs = batch(5, 14, is_concatenated)
    (loss,) = gradfuse.load(path).run(dict(zip(NAMES, inputs))).values()
    assert_close(torch.from_numpy(loss), model(*inputs))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [True, False])
def test_an_export_must_be_told_whether_to_normalize(tmp_path, dynamo):
    model = Recognizer("mean").eval()
    model.loss.normalize = None
    with pytest.raises(Exception, match=r"normalize=True for logits, or normalize=False"):
        torch.onnx.export(model, batch(2, 9, False), tmp_path / "model.onnx", dynamo=dynamo)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [True, False])
def test_norms_export_from_the_place_of_pytorchs(tmp_path, monkeypatch, dynamo):
    torch.manual_seed(0)
    nn, x = torch.nn, torch.randn(2, 4, 6)
    norms = [nn.LayerNorm(6), nn.GroupNorm(2, 4), nn.InstanceNorm1d(4), nn.BatchNorm1d(4)]
    # The older exporter has no RMS norm.
    model = nn.Sequential(*norms, *[nn.RMSNorm(6)] * dynamo).eval()
    for tensor in [*model.parameters(), norms[3].running_mean, norms[3].running_var]:
        nn.init.uniform_(tensor, 0.5, 2)
    expected = model(x)
    for name in ["layer_norm", "rms_norm", "group_norm", "instance_norm", "batch_norm"]:
        monkeypatch.setattr(nn.functional, name, getattr(gradfuse.torch, name))
    torch.onnx.export(model, (x,), tmp_path / "model.onnx", input_names=["x"], dynamo=dynamo)
    (got,) = gradfuse.load(tmp_path / "model.onnx").run({"x": x}).values()
    assert_close(torch.from_numpy(got), expected)
