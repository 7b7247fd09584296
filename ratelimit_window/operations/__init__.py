"""What an operator can see and do. The admin and the command both call these."""
