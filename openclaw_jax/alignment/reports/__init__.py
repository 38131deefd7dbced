"""What the log shows about a person, in numbers, words and pictures."""
