"""What people see of a run: progress, logs, figures, videos and the HTML page."""
