"""Reads cubins: the ELF file, its machine code, and the core IR that this means."""
