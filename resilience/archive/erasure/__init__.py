"""Erase tasks from every place that holds something of them."""
