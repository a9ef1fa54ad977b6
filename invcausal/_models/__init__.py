"""Laws of y given a set of variables: the protocol, and the models and tests that follow it."""
