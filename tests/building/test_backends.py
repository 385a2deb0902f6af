import pytest

from onnx2trtplug import BackendError, InputError
from onnx2trtplug.building.backends import FULL, PORTABLE_TARGETS, RTX, Backend, choose_backend, parse_targets

BOTH = [FULL, RTX]


@pytest.mark.parametrize(
    ("name", "targets", "installed", "gpu", "expected"),
    [
        ("auto", (), [RTX], None, Backend(RTX, PORTABLE_TARGETS)),
        ("auto", (), BOTH, None, Backend(RTX, PORTABLE_TARGETS)),
        ("auto", (), BOTH, 90, Backend(FULL, (90,))),
        ("auto", (89,), BOTH, 89, Backend(FULL, (89,))),
        ("auto", (86,), BOTH, 90, Backend(RTX, (86,))),
        ("auto", (89,), [RTX], 90, Backend(RTX, (89,))),
        ("auto", (), [RTX], 89, Backend(RTX, PORTABLE_TARGETS)),
        ("auto", (), [RTX], 75, Backend(RTX, (75,))),
        (RTX, (), BOTH, 86, Backend(RTX, PORTABLE_TARGETS)),
    ],
)
def test_the_backend_follows_from_the_machine_and_the_targets(name, targets, installed, gpu, expected):
    assert choose_backend(name, targets, installed, gpu) == expected


@pytest.mark.parametrize(
    ("name", "targets", "installed", "gpu", "error", "message"),
    [
        ("auto", (), [RTX], 90, BackendError, r"GPU is SM 90.*pip install tensorrt.*--target"),
        (RTX, (), BOTH, 100, BackendError, r"GPU is SM 100.*--backend tensorrt\b"),
        ("auto", (90,), [RTX], None, InputError, "does not serve SM 90"),
        (FULL, (), BOTH, None, BackendError, "has none that works"),
        (FULL, (86,), BOTH, 90, InputError, "only for the GPU of this machine"),
        (FULL, (), [RTX], 90, BackendError, "TensorRT is not installed"),
        ("auto", (), [], None, BackendError, "TensorRT-RTX is not installed"),
    ],
)
def test_a_choice_that_cannot_work_says_what_would(name, targets, installed, gpu, error, message):
    with pytest.raises(error, match=message):
        choose_backend(name, targets, installed, gpu)


def test_targets_are_read_as_people_write_them():
    assert parse_targets(["sm_89, 8.6", "SM120", "12.0", "75"]) == (75, 86, 89, 120)
    with pytest.raises(InputError, match="sm_89"):
        parse_targets(["rtx4090"])
