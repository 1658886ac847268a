# ./generate runs this from the top of the checkout.
version: v2
managed:
  enabled: true
  override:
    - file_option: go_package
      value: example.com/baton.git/clients/go/batonv1;batonv1
plugins:
  - local: clients/go/bin/protoc-gen-go
    out: .
    opt: module=example.com/baton.git/clients/go
  - local: clients/go/bin/protoc-gen-go-grpc
    out: .
    opt: module=example.com/baton.git/clients/go
