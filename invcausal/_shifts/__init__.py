"""The shift model: each variable has one mechanism, and each environment changes few of them.

The right graph is the one that needs the fewest changes (Eaton and Murphy 2007; Perry, von Kügelgen
and Schölkopf 2022; Gamella et al. 2022).
"""
