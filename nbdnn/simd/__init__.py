"""Targets, and the register tile with its verbs. Nothing else knows an instruction set."""
