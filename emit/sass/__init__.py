"""Turns the core IR into machine code and cubins, with no NVIDIA compiler. Private."""
