"""The sinks that results go to, and the folder that they share."""
