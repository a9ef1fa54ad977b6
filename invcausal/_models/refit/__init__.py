"""The chosen regression, as results of statsmodels."""
