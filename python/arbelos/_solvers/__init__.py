"""The solvers on trees: their arguments and results. What computes is in Rust."""
