"""What `racecheck run` loads into Python programs. Nothing here is for them to import."""
