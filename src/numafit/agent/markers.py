"""How `numafit release` speaks to the agents, and what they answer in `status.agent.halted`."""

NODE_ANNOTATION = "numafit.io/released"

RELEASING = "releasing"
RELEASED = "released; run `numafit release --resume` to pin again"
RELEASED_LOCALLY = "released on the node; run `numafit release --local --resume` there to pin again"
