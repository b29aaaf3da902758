"""Read a study's folder, and summarise and draw what it holds."""
