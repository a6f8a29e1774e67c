"""Programs that run in LeRobot's environment."""
