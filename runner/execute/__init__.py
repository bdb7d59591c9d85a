"""From one case to its result: sets up its calls, makes them, and has them judged."""
