import sys

import pytest

from tests.support.kernels import plugin_class


@pytest.fixture
def sorting(monkeypatch):
    """Make suppression treat every row as a long one."""
    package = plugin_class("NonMaxSuppressionPlugin").__module__.rpartition(".")[0]
    monkeypatch.setattr(sys.modules[f"{package}._short_rows"], "MOST_BOXES", 0)


@pytest.fixture(params=["masks", "sorting"])
def either_method(request):
    if request.param == "sorting":
        request.getfixturevalue("sorting")
