"""The first stage of a decision: arrays over all nodes that filter and score optimistically."""
