"""The recommender for people who make mistakes: Recommend-v1 and its agent."""
