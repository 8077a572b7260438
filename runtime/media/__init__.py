"""Sources and writers of frames."""
