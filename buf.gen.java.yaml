# scripts/generate-clients installs the plugins and runs this.
version: v2
clean: true
plugins:
  - protoc_builtin: java
    protoc_path: examples/bare/java/target/generators/protoc.exe
    out: examples/bare/java/gen
  - local: examples/bare/java/target/generators/protoc-gen-grpc-java.exe
    out: examples/bare/java/gen
