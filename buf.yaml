version: v2
modules:
  - path: proto
lint:
  use:
    - STANDARD
    - COMMENTS
  except:
    # Calls return the resource itself, as Google's API Improvement Proposals have it.
    - RPC_REQUEST_RESPONSE_UNIQUE
    - RPC_RESPONSE_STANDARD_NAME
  ignore_only:
    RPC_REQUEST_STANDARD_NAME:
      - proto/belfry/agent/v1/agent.proto
breaking:
  use:
    - FILE
