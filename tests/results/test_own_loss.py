"""`score` in each model's own loss."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.special import huber
from sklearn import metrics

from tests.support import assert_same, run, sample

DATA = sample().with_columns(
    won=(pl.col("y") > 0).cast(pl.Int8), count=(pl.col("c") * 6).floor(), step=pl.col("a").round()
)
LOSSES = {
    "poisson": ("glm", "count", {"family": "poisson"}, metrics.mean_poisson_deviance),
    "gamma": ("glm", "w", {"family": "gamma"}, metrics.mean_gamma_deviance),
    "quantile": ("quantile", "y", {"q": 0.8}, lambda *p: metrics.mean_pinball_loss(*p, alpha=0.8)),
}


@pytest.mark.parametrize(("model", "target", "options", "loss"), LOSSES.values(), ids=LOSSES)
def test_own_loss(model, target, options, loss):
    call = ("eager", DATA, model, target, ["a", "b"])
    rows, score = (run(*call, verb, by="g", **options) for verb in ("predict", "score"))
    wanted = [loss(part[target], part["prediction"]) for part in rows.sort("g").partition_by("g")]
    assert_allclose(score["deviance" if model == "glm" else "loss"], wanted)


def test_huber_loss():
    fit = DATA.regr.huber("y", "a")
    wanted = huber(1.345 * fit.metrics()["scale"][0], fit.residuals()["residual"]).mean()
    assert_allclose(fit.score()["loss"], wanted)


@pytest.mark.parametrize(("feature", "by"), [("b", None), ("step", "label")])
def test_probabilities(interface, feature, by, small_batches):
    frame = pl.concat(DATA.with_columns(won=pl.when(pl.col("t") > 9).then("won")).iter_slices(50))
    rows = frame.regr.glm("won", feature, family="binomial", by=by).predict().drop_nulls()
    score = run(interface, frame, "glm", "won", feature, "score", by=by, family="binomial")
    for place, part in enumerate(rows.sort(by).partition_by(by) if by else [rows]):
        pair = part["won"], part["prediction"]
        wanted = 2 * metrics.log_loss(*pair), metrics.log_loss(*pair), metrics.roc_auc_score(*pair)
        assert_allclose(score.select("deviance", "log_loss", "auc").row(place), wanted)


def test_shares_and_targets_out_of_range():
    fit = DATA.regr.glm("c", "a", family="binomial")
    rows = fit.predict()
    outcomes, weights = np.repeat([1, 0], len(rows)), np.r_[rows["c"], 1 - rows["c"]]
    wanted = metrics.roc_auc_score(outcomes, np.tile(rows["prediction"], 2), sample_weight=weights)
    assert_allclose(fit.score()["auc"], wanted)

    odd = DATA.with_columns(c=pl.when(g=0).then(2).when(g=1).then(1).otherwise("c"))
    score = fit.score(odd, by="g").select("deviance", "log_loss", "auc")
    assert score.row(0) == (None, None, None)
    assert score["auc"][1] is None
    assert_same(score[2:], fit.score(DATA, by="g").select(score.columns)[2:])
