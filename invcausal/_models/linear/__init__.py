"""The linear test: equal intercepts, slopes and spread, for noise independent of the parents."""
