"""What every other room stands on: errors, the compiler, the machine and the checkout."""
