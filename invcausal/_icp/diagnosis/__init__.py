"""Why a model was rejected, and what to try."""
