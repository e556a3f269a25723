"""Other people's models: finding their files, and each family's reader and traits."""
