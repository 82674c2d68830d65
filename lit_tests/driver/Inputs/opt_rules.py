"""Rules for ops of a made-up domain, so that the tests of tmpatch-opt do not depend on the pack."""

from tmpatch import NotApplicable, Unsupported, rule


@rule("Twice", 1, domain="demo")
def expand_twice(x, *, mode="add"):
    """Add a tensor to itself."""
    if mode == "refuse":
        raise Unsupported("that mode has no meaning")
    if mode == "decline":
        raise NotApplicable("not in that mode")
    return x + x


@rule("Twice", 1, domain="demo", flag="expand-twice")
def scale_twice(x, *, mode="add"):
    """Add a tensor to itself."""
    return x * 2
