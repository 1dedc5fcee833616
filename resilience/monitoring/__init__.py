"""What operators read about tasks and workers, checked against their role and masked."""
