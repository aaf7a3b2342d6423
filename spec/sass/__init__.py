"""The machine code of sm_86 and sm_90: instructions, their bits, their text and their timing. Private."""
