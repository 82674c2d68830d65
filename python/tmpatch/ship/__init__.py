"""What a user ships with. Each runs the driver, and has a failure explained node by node."""
