"""The implementation of scripts/bench. workloads/ defines the rows, and model.py their types."""
