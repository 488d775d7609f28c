"""What happens around the steps: evaluation, keeping the best weights, and reporting."""
