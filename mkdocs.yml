site_name: numafit
strict: true
use_directory_urls: false  # so that site/ also works from a disk
theme: {name: readthedocs, highlightjs: false}
hooks: [tools/site_hooks.py]
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
nav:
- Start here: [index.md, audit.md, start.md, requests.md, install.md]
- Tasks:
  - database.md
  - devices.md
  - networks.md
  - packets.md
  - kubevirt.md
  - batch.md
  - queues.md
  - capacity.md
  - defrag.md
  - migrating.md
  - webhook.md
  - operations.md
  - nova.md
- Reference:
  - commands.md
  - annotations.md
  - values.md
  - metrics.md
  - checks.md
  - configuration.md
  - input.md
  - objects.md
  - fields.md
  - constraints.md
  - rights.md
  - trust.md
- How it works:
  - decisions.md
  - packing.md
  - prediction.md
  - scheduler.md
  - agent.md
  - performance.md
  - architecture.md
  - contributing.md
