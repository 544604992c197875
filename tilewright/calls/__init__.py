"""From a call's arguments to a plan, and from the plan to a launch."""
