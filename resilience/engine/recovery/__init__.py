"""What follows a failed attempt: retries, breakers, budgets, repairs and reruns."""
