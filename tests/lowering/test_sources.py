from dataclasses import dataclass

from onnx2trtplug.lowering.sources import fingerprint


def settings(factor):
    @dataclass(frozen=True)
    class Window:
        size: int

        @property
        def extent(self):
            return factor * self.size

        @property
        def broken(self):
            return self.size // 0

    return Window(3)


def test_settings_with_properties_are_known_by_what_those_give():
    """Each call makes a new class at a new address, as a new process would. The kernel cache must still hit."""
    first, same, other = settings(2), settings(2), settings(5)
    assert fingerprint(first) == fingerprint(same) != fingerprint(other)


def test_a_property_may_return_its_own_class():
    @dataclass(frozen=True)
    class Size:
        size: int

        @property
        def doubled(self):
            return Size(2 * self.size)

    assert fingerprint(Size(1)) != fingerprint(Size(2))
