"""Rank correlations, averaged over splits or datasets."""

from collections.abc import Iterable

import numpy as np

from pipeline.analysis.significance import Estimate, mean_interval


def mean_correlation(correlations: Iterable[float], *, overlap: float) -> Estimate:
    """Over those that are defined, with the interval kept within ±1.

    The ranks of a small grid can repeat exactly by chance, so equal values give no interval.
    """
    defined = [each for each in correlations if not np.isnan(each)]
    mean = mean_interval(defined, overlap=overlap)
    if not mean.se > 1e-12:
        return mean._replace(low=np.nan, high=np.nan)
    return mean._replace(low=max(mean.low, -1.0), high=min(mean.high, 1.0))
