"""The likelihoods. Each gives four routines, and maximises out any parameters of its own.

`scores` fills in each row's residual, the derivative of the log likelihood in the row's linear
predictor, and its variance. The others follow a call of it.

`information` gives the fall of the residuals of each predictor from `moved` on, as that one moves
in some direction. `add_influence` adds each row's share of the score in such a direction, net of
what the law's own parameters take up. These three include the rows' weights.

`deviance` is minus twice the log likelihood, up to a constant, for rows of weight 1.
"""
