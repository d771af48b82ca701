"""Where the time goes: steps, clocks, waiting, and replays of what might have been."""
