"""From user input to checked, named, grouped arrays and per-environment moments."""
