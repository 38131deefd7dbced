"""The search for a model's values, and fitting on days that were logged with control."""

import numpy as np
import pytest
from test_corridor import MERGE, corridor

import openclaw_jax as oc
from openclaw_jax import traffic
from openclaw_jax.traffic.control import tuned
from openclaw_jax.traffic.control.controllers import no_control
from openclaw_jax.traffic.control.report import Report
from openclaw_jax.traffic.model import posterior
from openclaw_jax.traffic.model.fit import _forecast_score


def test_the_search_finds_the_posterior_of_a_linear_model():
    random = np.random.default_rng(0)
    design, truth = random.normal(size=(10, 4)), np.array([1.0, -2, 0.5, 3])
    guess, doubt = np.zeros(4), 2.0

    def scores(cloud, _):  # so large a floor that the scores' weight is all but constant
        return 100 + 100 / 20 * ((cloud - truth) @ design.T) ** 2 / 2

    unknowns = [posterior.Unknown(-9, 9, doubt)] * 4
    mean, covariance = posterior.posterior(scores, guess, unknowns)
    expected = np.linalg.inv(design.T @ design + np.eye(4) / doubt**2)
    np.testing.assert_allclose(mean, expected @ design.T @ design @ truth, atol=0.03)
    np.testing.assert_allclose(covariance, expected, atol=0.1 * expected.max())


def test_the_forecast_score_is_best_for_the_true_spread():
    random = np.random.default_rng(0)
    measured, tries = 3 * random.normal(size=20_000), random.normal(size=(2, 20_000))
    spreads = [0, 1.5, 3, 5]
    assert spreads[np.argmin([_forecast_score(x * tries, measured).mean() for x in spreads])] == 3


def test_one_day_is_too_few_to_refit_on():
    env = corridor()
    with pytest.raises(oc.InputError, match="needs two days"):
        traffic.refit(traffic.compare({"none": no_control(env)}, env, 1))
    with pytest.raises(oc.InputError, match=r"result of traffic\.compare"):
        traffic.refit(env)


def test_days_that_all_have_limits_do_not_show_the_bottlenecks():
    env = corridor()
    low = no_control(env).replace(levels=0 * no_control(env).levels)
    with pytest.raises(oc.InputError, match="Add the controller no_control"):
        traffic.refit(traffic.compare({"low": low}, env, 2))


def test_a_refit_to_days_that_are_unlike_the_road_gets_no_saving():
    env = corridor(settings={"demand_scale": 0.5})
    logged = traffic.compare({"none": no_control(env)}, env, 2)
    fit = traffic.refit(Report(logged.env, "sumo", logged.traces, None, ("Too few vehicles.",)))
    assert fit.disagreements[-1].endswith("unlike the road. Too few vehicles.")
    assert "No limit was ever low" in fit.notes[-1]


def test_the_trial_keeps_each_choice_for_twelve_minutes_and_tries_many():
    env = corridor(on_ramps=[{"at": 6, "peak": 100, "meter": {"storage": 500}}])
    trace = traffic.compare({"it": traffic.trial(env)}, env, 100).traces["it"]
    rates = trace.rates.reshape(100, 10, 12)
    assert (rates == rates[..., :1]).all()
    assert len(np.unique(rates)) == 17
    assert 0.3 < np.isinf(rates).mean() < 0.5
    assert 0.3 < (trace.levels[:, 11::12] == 8).all(2).mean() < 0.5


@pytest.mark.slow
@pytest.mark.optimized
def test_days_with_control_tell_what_a_merge_carries():
    truth = {"capacity": 1900, "capacity_drop": 0.15, "ramp_share": 0.65, "mainline_drop": 0.4}
    ramps = [{"at": 6, "peak": 1200, "meter": {"storage": 150}}]
    env = corridor(on_ramps=ramps, model=MERGE["model"] | truth)
    alinea = tuned.Rules(no_control(env).spec, env, {"alinea": np.float32([[3000, 1.2, 0, 1]])})
    held = no_control(env).replace(levels=np.int32([8, 8, 3, 5]))
    logged = traffic.compare({"none": no_control(env), "alinea": alinea, "held": held}, env, 4)
    unknown = logged.env.replace(road=corridor(on_ramps=ramps).road)
    fit = traffic.refit(Report(unknown, "model", logged.traces))
    assert fit.left_out == tuple(f"random day 2, {name}" for name in logged.traces)
    for name, tolerance in zip(truth, (30, 0.015, 0.05, 0.1), strict=True):
        assert fit.model[name] == pytest.approx(truth[name], abs=tolerance)
    assert fit.disagreements == ()
