"""How elements lie in memory, and how to move them from one layout to another."""
