"""Notice trouble, make one alert of it, and deliver that."""
