"""The terms of an error, in the form in which they add up to it."""

import numpy as np
import pandas as pd

_ROUNDING_ERROR = 1e-12  # as a share of the error that a term belongs to


def squared_shares(frame: pd.DataFrame) -> pd.DataFrame:
    """For each row of `Results.decomposition` that has an MSE, the shares that sum to `total`.

    M differs between splits, so each split's terms are weighted before any mean is taken. A share
    that does not exist is NaN.
    """
    frame = frame[frame["mse"].notna()]
    whole = frame["covariance"].isna()  # one predictor, or an ensemble that is no mean
    variance = frame["ensemble_variance"].where(whole, frame["variance"] / frame["n_members"])
    shares = {
        "total": frame["mse"],
        "bias": frame["bias2"],
        "noise": frame["noise"],
        "variance": variance,
        "covariance": frame["covariance"] * (1 - 1 / frame["n_members"]),
    }
    return pd.DataFrame(shares, dtype=float)


def is_rounding_error(term: float, total: float) -> bool:
    """Whether a term is 0 but for floating-point arithmetic, as one member's diversity is."""
    return bool(np.isfinite(total) and abs(term) <= _ROUNDING_ERROR * abs(total))
