# scripts/generate-clients installs the plugin and runs this.
version: v2
clean: true
inputs:
  - directory: proto
  # The other languages have the error details in a library.
  - directory: examples/bare/typescript/node_modules/google-proto-files
    paths: [examples/bare/typescript/node_modules/google-proto-files/google/rpc/error_details.proto]
plugins:
  - local: examples/bare/typescript/node_modules/.bin/protoc-gen-es
    out: examples/bare/typescript/src/gen
    opt: [target=ts, import_extension=js]
