"""What the compiler has to say about a mistake, and where the mistake was written."""
