# muster run --config examples/descheduler/settings.yaml
descheduler:
  policy: clean-up.yaml
  interval: 1m
  dryRun: true  # Remove this line once the log shows what you expect.
