"""The names and positions in locations, as MLIR's objects or as a tool prints them."""

import pytest

from tmpatch.locations import places_in_text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('loc(fused["a"("f.mlir":1:2), callsite("b" at "c")])', ("a", "f.mlir:1:2", "b", "c")),
        (r'loc("say \22\C3\A9\22")', ('say "é"',)),
        ("loc(unknown)", ()),
        ("loc(#missing)", ()),
        ("", ()),
    ],
)
def test_places(text, expected):
    assert places_in_text(text) == expected
