"""What frames are like, and when that is odd."""
