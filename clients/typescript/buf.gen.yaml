# `npm run generate` runs this. The output is committed, so that users need no buf.
version: v2
clean: true
inputs:
  - directory: ../../proto
plugins:
  - local: node_modules/.bin/protoc-gen-es
    out: src/gen
    opt: [target=ts, import_extension=js]
