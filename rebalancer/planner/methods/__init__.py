"""The methods of moving a pod. Each module defines a method's preconditions, and the scheduler's state during it."""
