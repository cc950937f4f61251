"""From bytes to checked documents."""
