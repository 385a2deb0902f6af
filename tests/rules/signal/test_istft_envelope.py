import pytest
import torch

import onnx2trtplug
from onnx2trtplug.system.paths import BUILTIN_RULES
from tests.support.detection import features
from tests.support.exported import rewrite_function
from tests.support.models import rewritten

WINDOW = torch.linspace(0.2, 1, 6)


def synthesise(x):
    return torch.istft(torch.view_as_complex(x), 8, 3, 6, WINDOW)


@pytest.mark.parametrize(
    ("axes", "other"),
    [
        ({0: "batch", 2: "frames"}, (3, 5, 7, 2)),
        pytest.param({0: "batch"}, (3, 5, 12, 2), marks=pytest.mark.slow),
        pytest.param({2: "frames"}, (2, 5, 7, 2), marks=pytest.mark.slow),
        pytest.param({}, (2, 5, 12, 2), marks=pytest.mark.slow),
    ],
)
def test_the_inverse_stft_of_a_batch_takes_two_scatters(tmp_path, axes, other):
    dynamic = {0: axes} if axes else None
    result = rewrite_function(
        synthesise, [features(2, 5, 12, 2)], tmp_path, [features(*other)], dynamo=True, dynamic=dynamic
    )
    assert result.ops.count("ScatterReduceND") == 2
    assert [each.unchecked for each in result.record.replaced if each.unchecked] == []


def test_the_check_notices_a_wrong_offset(tmp_path):
    rewrite_function(synthesise, [features(2, 5, 12, 2)], tmp_path, dynamo=True, dynamic={0: {2: "frames"}})
    rule = (BUILTIN_RULES / "signal" / "istft-envelope.yaml").read_text()
    with pytest.raises(onnx2trtplug.CheckError):
        rewritten(tmp_path / "model.onnx", rules=rule.replace("reshape(found[1],", "reshape(found[1][::-1],"))
