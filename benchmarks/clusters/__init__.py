"""What the agent's rows share: apps in the sandbox, and the other ways to deploy them."""
