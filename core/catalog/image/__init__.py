"""Ops on images: resizing, colour spaces and boxes."""
