"""Screens: many experiments on many variables, each experiment with few rows or many.

Nothing here keeps a matrix of the variables for each environment, or a copy of all the rows.
"""
