"""What makes programs fast on a CPU. None of it changes a result beyond rounding, or reaches an accelerator."""
