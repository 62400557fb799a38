"""Cross-validation. The error is the expected test error over the noise variance."""

from sklearn.linear_model import LassoCV

import cimcs
from harness.features import PYTHON, SEED, SOCKET, Feature, Workload
from regression.problems import Setting


def build_workload(row_count, column_count):
    setting = Setting(row_count, 10, 0.35, 2, 2.07, column_count)
    X, y = setting.generate_data(SEED)
    return Workload(
        lambda machine: cimcs.L0RegressionCV(machine=machine).fit(X, y),
        setting.compute_test_error,
        lambda _: [("LassoCV", lambda: LassoCV().fit(X, y))],
    )


FEATURES = [
    Feature(
        "L0RegressionCV, wide",
        (180, 600, 1900),
        "",
        lambda size, _: build_workload(size // 5, size),
        (PYTHON, SOCKET),
    ),
    Feature(
        "L0RegressionCV, tall",
        (300, 3000, 30_000),
        "rows",
        lambda size, _: build_workload(size, 60),
    ),
]
