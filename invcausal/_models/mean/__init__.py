"""The default test: the mean of y is the same in every environment, whatever the noise does."""
