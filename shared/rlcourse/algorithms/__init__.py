"""One file for each algorithm: its settings, its objective and its loop.

Read `reinforce.py`, then `a2c.py`, then `ppo.py`. What changes between them is the lesson.
`impala.py` is A2C for workers that lag behind. `dqn.py` stands apart: it learns values, not a policy.
"""
