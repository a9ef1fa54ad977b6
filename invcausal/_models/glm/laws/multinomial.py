"""The multinomial logistic law. Each class has a predictor, and the last one's is zero.

`RowScores.kept` holds each class's probabilities.
"""

from invcausal._data.arrays import Floats, Ints
from invcausal._linalg.jit import routine
from invcausal._linalg.vectors import exp, fill, log
from invcausal._models.glm.state import Classes, Likelihood, RowScores


def multinomial_likelihood(codes: Ints, classes: int, weights: Floats) -> Likelihood:
    """For an outcome whose classes are numbered from 0."""
    return Likelihood(Classes(classes), codes.astype(float), weights, predictors=classes - 1)


@routine
def scores(likelihood: Likelihood, scores: RowScores) -> None:
    y, weights, classes = likelihood.y, likelihood.weights, likelihood.law.number
    highest, total = scores.kept[-1], scores.variance[-1]
    fill(highest, 0.0)
    fill(total, 0.0)
    for k in range(classes - 1):
        predictor = scores.predictor[k]
        for i in range(len(y)):
            highest[i] = predictor[i] if predictor[i] > highest[i] else highest[i]
    for k in range(classes):
        predictor, chance = scores.predictor[k], scores.kept[k]
        for i in range(len(y)):
            chance[i] = exp(predictor[i] - highest[i])
            total[i] += chance[i]
    reciprocal = highest
    for i in range(len(y)):
        reciprocal[i] = 1 / total[i]
    for k in range(classes):
        chance, residual, variance = scores.kept[k], scores.residual[k], scores.variance[k]
        for i in range(len(y)):
            chance[i] *= reciprocal[i]
        for i in range(len(y)):
            residual[i] = weights[i] * ((1.0 if y[i] == k else 0.0) - chance[i])
            variance[i] = weights[i] * chance[i] * (1 - chance[i])


@routine
def information(
    likelihood: Likelihood, scores: RowScores, moved: int, direction: Floats, out: Floats
) -> None:
    weights, chance, variance = likelihood.weights, scores.kept[moved], scores.variance[moved]
    diagonal = out[moved]
    for i in range(len(diagonal)):
        diagonal[i] = variance[i] * direction[i]
    for k in range(moved + 1, likelihood.predictors):
        other, rival = out[k], scores.kept[k]
        for i in range(len(other)):
            other[i] = -weights[i] * chance[i] * rival[i] * direction[i]


@routine
def add_influence(
    likelihood: Likelihood, scores: RowScores, moved: int, direction: Floats, out: Floats
) -> None:
    residual = scores.residual[moved]
    for i in range(len(out)):
        out[i] += direction[i] * residual[i]


@routine
def deviance(likelihood: Likelihood, scores: RowScores) -> float:
    y, total = likelihood.y, 0.0
    for i in range(len(y)):
        total -= log(scores.kept[int(y[i]), i])
    return 2 * total
