"""What every part shares: specs, shapes, inputs, errors and the runtime."""
