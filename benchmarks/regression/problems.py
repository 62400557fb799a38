"""The simulations of Hastie, Tibshirani and Tibshirani, with exact test errors."""

from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter


class Setting(NamedTuple):
    """Gaussian rows with covariance Σ[i, j] = correlation^|i - j|."""

    row_count: int
    support_size: int
    correlation: float
    beta_type: int
    snr: float
    column_count: int = 1000

    def build_beta(self):
        beta, size = np.zeros(self.column_count), self.support_size
        if self.beta_type == 1:
            beta[np.linspace(0, beta.size - 1, size).round().astype(int)] = 1
        else:
            beta[:size] = np.linspace(10, 0.5, size) if self.beta_type == 3 else 1
        if self.beta_type == 5:
            beta[size:] = 0.5 ** np.arange(1, beta.size - size + 1)
        return beta

    def compute_variance(self, beta):
        """Return βᵀΣβ."""
        return 2 * beta @ lfilter([1], [1, -self.correlation], beta) - beta @ beta

    def generate_data(self, seed):
        rng = np.random.default_rng([seed, *(round(100 * value) for value in self)])
        X = rng.standard_normal((self.row_count, self.column_count))
        X[:, 1:] *= np.sqrt(1 - self.correlation**2)
        X, beta = lfilter([1], [1, -self.correlation], X), self.build_beta()
        noise = np.sqrt(self.compute_variance(beta) / self.snr)
        return X, X @ beta + noise * rng.standard_normal(self.row_count)

    def compute_test_error(self, model):
        """Return the expected squared error on a new row, over the noise variance."""
        beta = self.build_beta()
        risk = self.compute_variance(model.coef_ - beta) + model.intercept_**2
        return 1 + risk * self.snr / self.compute_variance(beta)

    def count_false_positives(self, model):
        """For type 5, whose β has no zeros, count the columns after the first `support_size`."""
        return np.count_nonzero(model.coef_[self.build_beta() <= 0.5 * (self.beta_type == 5)])
