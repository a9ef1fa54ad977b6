"""Tests on the order of the residuals."""
