"""The Bayesian learner, the actor-critic, and the interface that they share."""
