"""What several tabs are built from: boxes, controls, plots, stacks and the details of a call."""
