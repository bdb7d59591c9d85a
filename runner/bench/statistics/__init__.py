"""From samples of time to intervals, ratios and verdicts."""
