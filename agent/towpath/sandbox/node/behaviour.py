"""How an image tells the simulated node what its process would do."""

BEHAVIOUR_LABEL = "sandbox.behaviour"
CRASH = "crash"
NEVER_READY = "never-ready"
