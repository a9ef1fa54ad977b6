"""Linear predictors that guard against a shift, solved from the environments' moments."""
