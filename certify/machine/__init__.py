"""The simulator. Private."""
