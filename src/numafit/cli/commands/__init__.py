"""One module for each command. Each defines `command`, and imports what it runs only when it runs."""
