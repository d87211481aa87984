"""Small dense networks, and the optimiser Adam."""

from .nn import adam, dense, elu, rbf, relu, sigmoid, swish

__all__ = ["adam", "dense", "elu", "rbf", "relu", "sigmoid", "swish"]
