"""A conversation between a trained recommender and a person."""
