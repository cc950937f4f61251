"""What misplacement costs a cluster today, and the changes that would mend it. It only reads."""
