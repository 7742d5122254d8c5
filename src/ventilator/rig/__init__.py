"""The test rig: its controller, run forward by the simulator and backward by the recovery."""
