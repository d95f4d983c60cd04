_target_: narrowgauge.targets.SshDevice
host: ???
