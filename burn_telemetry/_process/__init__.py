"""This process and its machine: signals, exits, ranks, heartbeats and child programs.

All that differs between operating systems is here.
"""
