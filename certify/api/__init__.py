"""What the commands do, apart from reading flags and printing. Private."""
