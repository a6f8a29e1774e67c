"""From a weighted mixture of episodes to training samples, with frames still encoded."""
