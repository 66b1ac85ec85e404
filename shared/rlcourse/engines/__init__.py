"""Who trains: our own algorithms, or another library behind the same interface."""
