"""What certify tells its user: errors in the input, findings and verdicts. Private."""
