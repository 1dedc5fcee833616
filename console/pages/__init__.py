"""The console's HTML pages: one module of views for each feature, and the parts that they share."""
