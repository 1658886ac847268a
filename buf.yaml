version: v2
modules:
  - path: proto
lint:
  use:
    - STANDARD
    - COMMENTS
breaking:
  # The strictest set: it protects generated code and JSON names as well as the wire format.
  use:
    - FILE
