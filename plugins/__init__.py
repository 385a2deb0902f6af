"""The built-in plugins. They are loaded from their files, as a user's own are."""
