"""Complex numbers as pairs of real traced arrays, so that no back end needs to know of them.

`pair` is the value, `arithmetic` has its operators and ufuncs, and `functions`, `linalg`, `fourier`
and `spectra` have NumPy's other functions. `_rewrite.complexes` joins them to rewritten code.
"""
