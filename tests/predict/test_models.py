import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from prediction_data import shifted, survival
from scipy.optimize import minimize
from sklearn.linear_model import ElasticNet, LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import cross_val_score
from sklearn.preprocessing import scale
from sklearn.svm import SVC

from positra import ElasticNetModel, InputError, KernelModel, MultiMetricModel, NetworkModel
from positra.predict.likelihood import RIDGE


def xy(table):
    return table.filter(regex=r"^f\d").to_numpy(), table[
        ["y", "years"]
    ].to_numpy() if "years" in table else table.y.to_numpy()


@given(st.integers(0, 1000), st.sampled_from([0.2, 0.9]), st.sampled_from([0.01, 0.1]))
def test_the_elastic_net_equals_scikit_learns(seed, ratio, penalty):
    x, y = xy(shifted(seed))
    found = ElasticNetModel(l1_ratios=[ratio], penalty=penalty).fit(x * 40 + 7, y)
    other = LogisticRegression(l1_ratio=ratio, C=1 / (penalty * len(y)), solver="saga", tol=1e-9, max_iter=20_000)
    assert found.decision_function(x * 40 + 7) == pytest.approx(
        other.fit(scale(x), y).decision_function(scale(x)), abs=1e-3
    )
    number = 10 * x[:, 0] + y
    found = ElasticNetModel("continuous", l1_ratios=[ratio], penalty=penalty).fit(x, number)
    assert found.coef_ == pytest.approx(
        ElasticNet(penalty, l1_ratio=ratio, tol=1e-10).fit(scale(x), scale(number)).coef_, abs=1e-4
    )


def test_cox_models_maximize_the_partial_likelihood_with_ties():
    x, y = xy(survival().round({"years": 0}))
    z, (event, time) = scale(x), y.T

    def loss(beta):
        return event @ (np.log((time >= time[:, None]) @ np.exp(z @ beta)) - z @ beta)

    found = ElasticNetModel("time", l1_ratios=[1], penalty=1e-9).fit(x, y)
    assert found.coef_ == pytest.approx(minimize(loss, np.zeros(4)).x, abs=1e-3)
    few = MultiMetricModel("time", criterion="bic").fit(x, y)
    expected = minimize(lambda beta: loss(np.append(beta, [0, 0])) + RIDGE * beta @ beta / 2, np.zeros(2)).x
    assert few.coef_ == pytest.approx([*expected, 0, 0], abs=1e-3)


def test_cox_risks_are_the_true_ones():
    x, y = xy(survival(rows=4000))
    risk = ElasticNetModel("time").fit(x, y).predict_proba(x, horizon=5)[:, 1]
    assert np.abs(risk - (1 - np.exp(-np.exp(x[:, 0] - 0.5 * x[:, 1])))).mean() < 0.02


@pytest.mark.parametrize("criterion", ["loo", "bic"])
def test_the_multi_metric_model_finds_the_order_and_the_variables(criterion):
    x, y = xy(shifted(rows=300, features=20))
    model = MultiMetricModel(criterion=criterion).fit(x, y)
    chosen = np.flatnonzero(model.coef_)
    assert chosen[:3].tolist() == [0, 1, 2]
    assert model.frequency_[:3].min() > 0.95

    def fitted(columns):
        other = LogisticRegression(C=1 / RIDGE, tol=1e-10).fit(z := scale(x[:, columns]), y)
        return other.coef_[0], 2 * log_loss(y, other.predict_proba(z), normalize=False) + len(columns) * np.log(300)

    assert model.coef_[chosen] == pytest.approx(fitted(chosen)[0], abs=1e-4)
    if criterion == "bic":  # a forward search that refits every candidate
        path, scores = [], []
        for _ in range(6):
            score, best = min((fitted([*path, k])[1], k) for k in range(20) if k not in path)
            path, scores = [*path, best], [*scores, score]
        assert model.criterion_ == pytest.approx(scores, abs=1e-2)
        assert chosen.tolist() == sorted(path[: np.argmin(scores) + 1])


@pytest.mark.parametrize("model", [KernelModel(), KernelModel(kernel="poly"), NetworkModel(epochs=30)], ids=repr)
def test_curved_models_learn_what_a_line_cannot(model):
    x = np.random.default_rng(0).normal(size=(240, 2))
    y = np.where(x[:, 0] * x[:, 1] > 0, "same", "differs")
    assert cross_val_score(model, x, y, cv=2, scoring="roc_auc").mean() > 0.95
    assert cross_val_score(ElasticNetModel(), x, y, cv=2, scoring="roc_auc").mean() < 0.7
    assert (model.fit(x, y).predict(x) == y).mean() > 0.9


def test_the_machine_ranks_as_scikit_learns_does():
    x, y = xy(shifted())
    model = KernelModel().fit(x, y)
    other = SVC(C=model.cost_, gamma=model.shape_ / 8, class_weight="balanced").fit(scale(x), y)
    assert np.corrcoef(model.decision_function(x), other.decision_function(scale(x)))[0, 1] > 0.99999


def test_a_network_trains_the_same_alone_as_beside_others():
    data = [(*xy(shifted(seed, rows=rows)), None) for seed, rows in ((0, 40), (1, 300), (2, 64))]
    models = [NetworkModel(epochs=5) for _ in data]
    NetworkModel.fit_together(models, data)
    alone = NetworkModel(epochs=5).fit(*data[0])
    assert models[0].decision_function(data[0][0]) == pytest.approx(alone.decision_function(data[0][0]), abs=1e-5)


def test_a_grid_search_passes_over_a_rate_that_learns_nothing():
    x = np.random.default_rng(0).normal(size=(150, 8))
    model = NetworkModel(grid={"learning_rate": [1e-9, 1e-3], "epochs": [20]}).fit(x, x[:, 0] > 0)
    assert model.chosen_["learning_rate"] == 1e-3


@pytest.mark.parametrize("task", ["binary", "continuous", "time"])
def test_integrated_gradients_are_the_path_integral_and_sum_to_the_change(task):
    x, y = xy(survival())
    y = {"binary": y[:, 0], "continuous": 3 * x[:, 0] + 10, "time": y}[task]
    model = NetworkModel(task, hidden=(32, 8), epochs=30, learning_rate=3e-3).fit(x, y)
    assert model.score(x, y) > 0.7

    def output(rows):
        return model.expected(model.decision_function(rows), 5)

    found, mean = model.integrated_gradients(x, 5), x.mean(axis=0)
    assert found.sum(axis=1) == pytest.approx(output(x) - output([mean]), rel=1e-6, abs=1e-9)
    path = mean + (np.arange(20_000)[:, None] + 0.5) / 20_000 * (x[0] - mean)
    slopes = [(output(path + step) - output(path - step)).mean() / 2e-6 for step in 1e-6 * np.eye(4)]
    assert found[0] == pytest.approx(slopes * (x[0] - mean), abs=1e-3 * abs(found[0]).max())


def test_gaps_and_constants_count_for_nothing_and_bad_input_is_named():
    x, y = xy(shifted())
    padded = np.column_stack([x, np.full(90, 0.1), np.full(90, np.nan)])
    model = ElasticNetModel().fit(padded, y)
    assert model.decision_function(padded) == pytest.approx(ElasticNetModel().fit(x, y).decision_function(x))
    assert model.decision_function([[np.nan] * 10]) == pytest.approx(model.decision_function([padded.mean(axis=0)]))
    with pytest.raises(InputError, match="1 classes"):
        ElasticNetModel().fit(x, 0 * y)
