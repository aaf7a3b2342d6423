"""Turns the core IR into code for a GPU. Private."""
