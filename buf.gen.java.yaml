# scripts/generate-clients installs the plugins and runs this.
version: v2
clean: true
plugins:
  - protoc_builtin: java
    protoc_path: examples/java/target/generators/protoc.exe
    out: examples/java/gen
  - local: examples/java/target/generators/protoc-gen-grpc-java.exe
    out: examples/java/gen
