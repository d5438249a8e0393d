"""The `photonest` command. Each command imports its implementation on use, which keeps --help fast."""
