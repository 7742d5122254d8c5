"""What a run stores: its folder, the record of each step, and older formats."""
