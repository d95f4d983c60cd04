"""Where engines are built, run and timed, and the measurements that come back."""
