"""Networks, the distributions over actions that their outputs describe, and the agent."""
