"""What each back end gets right, can express and runs fast. Each is loaded only when it is asked for."""
