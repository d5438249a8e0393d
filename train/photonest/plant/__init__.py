"""A simulated emitter in a feedback loop, and the conventional lock that the controller is compared with."""
