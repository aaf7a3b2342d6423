"""Proves the launches that a Python program makes."""
