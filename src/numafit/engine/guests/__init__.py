"""Virtual machines on hosts: which cells an OpenStack compute node will give a guest, and what that costs."""
