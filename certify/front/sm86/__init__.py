"""The front end of the .sm86 language: parse, expand, check types and lower to the core IR. Private."""
