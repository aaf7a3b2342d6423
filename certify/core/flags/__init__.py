"""What atomics and flags say: tickets that differ, and the order that counters, flags and locks give."""
