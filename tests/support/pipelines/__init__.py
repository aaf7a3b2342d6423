"""Random pipelines, and an oracle that explores their interleavings. Only `trial` imports certify."""
