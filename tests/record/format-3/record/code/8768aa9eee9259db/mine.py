import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import Ridge


class Halves(RegressorMixin, BaseEstimator):
    member_weights_ = (0.25, 0.75)

    def __init__(self, alpha=1.0):
        self.alpha = alpha

    def fit(self, x, y):
        self.members_ = [Ridge(self.alpha).fit(x[half::2], y[half::2]) for half in (0, 1)]
        return self

    def predict_members(self, x):
        return np.array([member.predict(x) for member in self.members_])

    def predict(self, x):
        return self.member_weights_ @ self.predict_members(x)
