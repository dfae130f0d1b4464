"""Front doors for other tools. Each module needs the extra of its library."""
