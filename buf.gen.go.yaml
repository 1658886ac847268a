# scripts/generate-clients installs the plugins and runs this.
version: v2
clean: true
managed:
  enabled: true
  override:
    - file_option: go_package_prefix
      value: example.com/baton/gen
plugins:
  - local: examples/bare/go/bin/protoc-gen-go
    out: examples/bare/go/gen
    opt: paths=source_relative
  - local: examples/bare/go/bin/protoc-gen-go-grpc
    out: examples/bare/go/gen
    opt: paths=source_relative
