"""The prover. Private."""
