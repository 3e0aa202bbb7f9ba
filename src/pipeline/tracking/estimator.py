"""A saved model as a fitted estimator, for scikit-learn's scorers and tools of inspection."""

from typing import Any, NoReturn

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from pipeline.errors import InputError
from pipeline.results.model import StoredModel


class _Saved(BaseEstimator):
    def __init__(self, model: StoredModel) -> None:
        self.model = model

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def fit(self, *rows: Any) -> NoReturn:
        raise InputError("a saved model cannot be fitted again. Use `nclbench fit`")

    def _output(self, rows: pd.DataFrame) -> np.ndarray:
        if not isinstance(rows, pd.DataFrame):
            raise InputError("a saved model takes a DataFrame, with the dataset's column names")
        return self.model.mean_and_variance(self.model.columns.read_frame(rows)[0])[0]


class SavedRegressor(RegressorMixin, _Saved):
    def predict(self, X: pd.DataFrame) -> np.ndarray:
        return self._output(X)


class SavedClassifier(ClassifierMixin, _Saved):
    @property
    def classes_(self) -> np.ndarray:
        return np.sort(self.model.labels)

    def predict(self, X: pd.DataFrame) -> np.ndarray:
        return self.model.labels[self._output(X).argmax(axis=1)]

    def predict_proba(self, X: pd.DataFrame) -> np.ndarray:
        return self._output(X)[:, np.argsort(self.model.labels)]
