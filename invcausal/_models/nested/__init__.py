"""What the models that compare three nested least-squares fits share: statistics and bounds."""
