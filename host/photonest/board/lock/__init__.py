"""The lock that runs in a board's fabric: its registers, its telemetry and its optional host."""
