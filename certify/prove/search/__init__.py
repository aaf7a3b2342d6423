"""Guesses, which their users check, and witnesses, which the simulator replays. No proof trusts these."""
