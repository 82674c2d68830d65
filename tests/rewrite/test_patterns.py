"""What the engine promises to every pattern."""

import pytest

import tmpatch
from e2e.harness import as_model, assert_matches
from tmpatch import NotApplicable, match, ops, pattern
from tmpatch_passes.targets.linalg import linalg

# Whether a Neg is left shows whether it was matched.
KEEPING_NEG = linalg.derive("keeping-neg", native=["Neg"])


@pattern(lambda x: match.Abs(-x))
def drop_neg(x):
    return ops.onnx("Abs", x)


def model(body, signature="(float[N,3] x) => (y)"):
    return as_model(f"g {signature} {{ {body} }}")


def text(model, *patterns, target=KEEPING_NEG, **options):
    return tmpatch.import_onnx(model, rules=patterns, target=target, **options).operation.get_asm(
        enable_debug_info=True
    )


def has_neg(*arguments, **options):
    return "onnx.Neg" in text(*arguments, **options)


CHAIN = model("[first] n = Neg(x) [second] y = Abs(n)")


def test_the_matched_nodes_go_and_their_names_stay():
    assert has_neg(CHAIN)
    fused = text(CHAIN, drop_neg)
    assert "onnx.Neg" not in fused and "fused[" in fused and '"first"' in fused and '"second"' in fused


def test_a_value_with_another_user_is_not_matched_unless_it_is_shared():
    @pattern(lambda x: match.Abs(-x), shared=["Neg"])
    def sharing(x):
        return ops.onnx("Abs", x)

    both = model("n = Neg(x) y = Abs(n)", "(float[N,3] x) => (y, n)")
    assert '"onnx.Abs"(%arg0)' not in text(both, drop_neg)
    assert '"onnx.Abs"(%arg0)' in text(both, sharing)
    assert_matches(both, rules=[sharing])


def test_a_user_of_the_shape_does_not_count():
    measured = model("n = Neg(x) s = Shape(n) y = Abs(n)", "(float[N,3] x) => (y, s)")
    assert '"onnx.Abs"(%arg0)' in text(measured, drop_neg)
    assert_matches(measured, rules=[drop_neg])


def test_identities_are_passed_over():
    chain = "n = Neg(x) i = Identity(n) c = Cast<to={}>(i) y = Abs(c)"
    assert not has_neg(model(chain.format(1)), drop_neg)
    assert has_neg(model(chain.format(11)), drop_neg)
    assert '"onnx.Abs"(%arg0)' not in text(model(chain.format(1), "(float[3] x) => (y, i)"), drop_neg)


@pytest.mark.parametrize("kept", ["first", "second", "Neg"])
def test_a_kept_node_is_not_fused(kept):
    assert has_neg(CHAIN, drop_neg, keep=kept)


def test_a_number_must_be_equal_and_must_not_broadcast_the_result():
    @pattern(lambda x: -x * 2)
    def double(x):
        return x * -2

    def times(constant):
        return model("n = Neg(x) y = Mul(c, n)", f"(float[3] x) => (y) <{constant}>")

    assert not has_neg(times("float c = {2}"), double)
    assert has_neg(times("float c = {2.001}"), double)
    assert has_neg(times("float[1,1] c = {2}"), double)


def test_a_variable_is_one_value():
    @pattern(lambda x: -x * x)
    def minus_square(x):
        return x * x * -1

    signature = "(float[3] x, float[3] other) => (y)"
    assert not has_neg(model("n = Neg(x) y = Mul(x, n)", signature), minus_square)
    assert has_neg(model("n = Neg(x) y = Mul(other, n)", signature), minus_square)


def test_attributes_constrain_a_match_and_reach_the_function_with_their_defaults():
    seen = []

    @pattern(lambda x: match.Selu(match.Elu(x, alpha=2.0)))
    def spy(x, *, gamma, matched):
        seen.append((round(gamma, 2), matched["Elu"].attributes["alpha"], "Relu" in matched))
        raise NotApplicable

    for alpha in (2.0, 3.0):
        text(model(f"e = Elu<alpha={alpha}>(x) y = Selu(e)"), spy)
    assert set(seen) == {(1.05, 2.0, False)}


def test_declining_tries_the_next_way_to_match():
    @pattern(lambda a, b: -(a * b))
    def negate_constant(a, b):
        if not b.is_constant:
            raise NotApplicable
        return a * (b * -1)

    scaled = model("m = Mul(c, x) y = Neg(m)", "(float[3] x) => (y) <float c = {5}>")
    assert not has_neg(scaled, negate_constant)
    assert_matches(scaled, rules=[negate_constant])


def test_what_one_pattern_builds_another_matches():
    @pattern(lambda x: match.Relu(match.Abs(x)))
    def drop_relu(x):
        return ops.onnx("Abs", x)

    @pattern(lambda x: match.Sign(match.Abs(x)))
    def spy(x):
        return ops.onnx("Sign", ops.onnx("Mul", x, x))

    assert "onnx.Abs" not in text(model("a = Abs(x) r = Relu(a) y = Sign(r)"), drop_relu, spy)


def test_patterns_run_in_bodies():
    branching = model(
        """y = If(c) <then_branch = a () => (float[3] p) { n = Neg(x) p = Abs(n) },
                      else_branch = b () => (float[3] q) { q = Relu(x) }>""",
        "(bool c, float[3] x) => (float[3] y)",
    )
    assert has_neg(branching) and not has_neg(branching, drop_neg)


def test_an_optional_pattern_runs_for_the_targets_that_list_it():
    optional = pattern(lambda x: match.Abs(-x), optional=True)(drop_neg.function)
    listing = KEEPING_NEG.derive("listing", patterns=[optional])
    assert has_neg(CHAIN, optional)
    assert not has_neg(CHAIN, target=listing.derive("child"))


def test_a_broken_pattern_is_named():
    @pattern(lambda x: match.Abs(-x))
    def broken(x):
        return 1 / 0

    with pytest.raises(tmpatch.TmpatchError, match="broken"):
        text(CHAIN, broken)
    with pytest.raises(TypeError, match="no variable"):
        pattern(lambda x: -x)(lambda y: y)
