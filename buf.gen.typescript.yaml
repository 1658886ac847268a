# scripts/generate-clients installs the plugin and runs this.
version: v2
clean: true
inputs:
  - directory: proto
  # The other languages have the error details in a library.
  - directory: examples/typescript/node_modules/google-proto-files
    paths: [examples/typescript/node_modules/google-proto-files/google/rpc/error_details.proto]
plugins:
  - local: examples/typescript/node_modules/.bin/protoc-gen-es
    out: examples/typescript/src/gen
    opt: [target=ts, import_extension=js]
