"""What turnlog does. Tools, commands and pages all call these functions."""
