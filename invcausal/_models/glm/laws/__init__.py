"""The likelihoods. Each gives three routines, and maximises out any parameters of its own.

`scores` fills in each row's residual, the derivative of the log likelihood in the row's linear
predictor, and its variance. `information` gives the fall of the residuals as the predictor moves
in some direction. `add_influence` gives each row's share of the score in such a direction, net of
what the law's own parameters take up. All three include the rows' weights.
"""
