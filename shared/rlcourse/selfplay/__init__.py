"""PPO for teams: a policy shared within a team, a critic that sees it whole, and past selves to play."""
