"""One state machine for each method of moving a pod.

They do no I/O: the executor passes them observations, and executes the actions that they return.
"""
