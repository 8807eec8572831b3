"""MakeRoomForPendingPods."""
