"""R's InvariantCausalPrediction, called on the same data."""

import json
import shutil
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import Settings

_DRIVER = """
suppressMessages(library(InvariantCausalPrediction))
input <- file(commandArgs(TRUE)[1], "rb")
while (length(shape <- readBin(input, "double", 2))) {
  table <- matrix(readBin(input, "double", prod(shape)), shape[1], byrow = TRUE)
  X <- table[, -(1:2), drop = FALSE]; y <- table[, 1]; env <- table[, 2]
  quiet <- function(...) ICP(X, ..., showAcceptedSets = FALSE, showCompletion = FALSE)
  seconds <- system.time(value <- {%s}, gcFirst = FALSE)[["elapsed"]]
  cat(sprintf("[%%f, [%%s]]\\n", seconds, paste(value, collapse = ",")))
}
"""

# Each gives zero-based positions of X's columns, unless it says otherwise.
DEFAULT = "which(quiet(y, env, alpha = 0.05)$pvalues <= 0.05) - 1"
LASSO = 'which(quiet(y, env, alpha = 0.05, selection = "lasso")$pvalues <= 0.05) - 1'
LOGISTIC = (  # the number of accepted sets
    'length(quiet(factor(y), env, alpha = 0.1, selection = "all", maxNoVariables = ncol(X),'
    "maxNoVariablesSimult = ncol(X))$acceptedSets)"
)
DEFAULT_SELECTION = "unique(unlist(InvariantCausalPrediction:::getblanketboosting(X, y, 8, 8))) - 1"


def in_r(settings: Settings, expression: str, problems: Iterable[Any]) -> list[tuple[float, list]]:
    """For each (X, y, env), the seconds that an R expression takes and the numbers it gives.

    Nothing if R is not installed.
    """
    if not shutil.which(settings.rscript):
        return []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "problems"
        with path.open("wb") as file:
            for X, y, env in problems:
                table = np.column_stack([y, env, X]).astype(float)
                np.concatenate([table.shape, table.ravel()]).tofile(file)
        script = Path(folder) / "driver.R"
        script.write_text(_DRIVER % expression)
        output = subprocess.check_output([settings.rscript, script, path], text=True)
    return [json.loads(line) for line in output.splitlines()]
