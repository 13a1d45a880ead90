"""The models of outcome by name."""

from collections.abc import Callable
from functools import partial

from positra.predict.base import OutcomeModel
from positra.predict.linear import ElasticNetModel, MultiMetricModel
from positra.predict.network import NetworkModel
from positra.predict.svm import KernelModel

BASELINE = "elastic-net"
MODELS: dict[str, Callable[..., OutcomeModel]] = {
    BASELINE: ElasticNetModel,
    "multi-metric": MultiMetricModel,
    "svm-rbf": partial(KernelModel, kernel="rbf"),
    "svm-poly": partial(KernelModel, kernel="poly"),
    "network": NetworkModel,
}


def name_of(model: OutcomeModel) -> str:
    kinds = {ElasticNetModel: BASELINE, MultiMetricModel: "multi-metric", NetworkModel: "network"}
    return f"svm-{model.kernel}" if isinstance(model, KernelModel) else kinds[type(model)]
