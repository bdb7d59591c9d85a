"""Finds another reading of a failing call, under which the kernel is right."""
