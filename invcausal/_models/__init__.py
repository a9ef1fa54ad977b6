"""Laws of y given a set of variables: the protocol, and a folder for each kind of model."""
