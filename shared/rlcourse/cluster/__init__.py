"""Training with workers on Ray. Read `rules.py`, then `strategies.py`; the rest carries their messages."""
