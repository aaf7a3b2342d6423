"""The parts of run_peers.py: what is compared, the peers, the measurement and the chart."""
