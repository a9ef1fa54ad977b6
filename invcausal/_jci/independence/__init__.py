"""Tests of conditional independence among variables and contexts."""
