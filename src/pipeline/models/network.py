"""Estimators that release 381d014 pickled name this class, so it keeps its name and its module."""


class Network:
    """Receives an MLP's shape and output, which `Ensemble.__setstate__` then takes over."""
