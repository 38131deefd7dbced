"""Checking a controller in the SUMO simulator."""
