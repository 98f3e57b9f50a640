# `buf generate` writes Go, Java and Python clients into gen/, with the plugins at buf.build. See docs/clients.md.
version: v2
inputs:
  - directory: .
    # The stored records are private.
    paths: [proto/belfry/v1, proto/belfry/agent]
managed:
  enabled: true
  override:
    # The import path of gen/go in your own module.
    - {file_option: go_package_prefix, value: example.com/yours/gen/go}
    - {file_option: java_package_prefix, value: com.example}
plugins:
  - {remote: buf.build/protocolbuffers/go, out: gen/go, opt: paths=source_relative}
  - {remote: buf.build/grpc/go, out: gen/go, opt: paths=source_relative}
  - {remote: buf.build/protocolbuffers/java, out: gen/java}
  - {remote: buf.build/grpc/java, out: gen/java}
  - {remote: buf.build/protocolbuffers/python, out: gen/python}
  - {remote: buf.build/protocolbuffers/pyi, out: gen/python}
  - {remote: buf.build/grpc/python, out: gen/python}
