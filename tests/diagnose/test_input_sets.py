from e2e.harness import as_model
from tmpatch.diagnose.input_sets import BRIEF, made_up_sets
from tmpatch.testing.oracles import OracleError


def test_a_decoder_gets_a_mask_over_its_cache_even_if_its_head_size_is_dynamic():
    model = as_model("g (int64[B,new] ids, int64[B,total] mask, float[B,3,past,head] past_key) => () {}")

    def run(feeds):
        if feeds["past_key"].shape[3] != 128:
            raise OracleError("the heads are of 128")
        return []

    sets = [each.feeds for each in made_up_sets(model, 0, run, BRIEF)]
    assert [each["past_key"].shape[2] for each in sets] == [32, 32, 0]
    assert all(each["mask"].shape[1] == each["ids"].shape[1] + each["past_key"].shape[2] for each in sets)


def test_a_signal_grows_and_the_state_beside_it_does_not():
    model = as_model("g (float[?,?] signal, float[2,?,8] state) => () {}")

    def run(feeds):
        batch, length = feeds["signal"].shape
        if length < 200 or feeds["state"].shape[1] != batch:
            raise OracleError("it takes a frame, and a state for each")
        return []

    assert len(list(made_up_sets(model, 0, run, BRIEF))) == 2
