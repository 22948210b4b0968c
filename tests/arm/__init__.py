"""Running the tests on emulated Arm CPUs."""
