"""Integer terms and the procedures that decide them; the only package that imports Z3. Private."""
