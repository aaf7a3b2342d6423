- id: certify
  name: certify
  description: Prove the GPU kernels that a commit affects.
  entry: certify check --changed
  args: ["--"]
  language: python
  # A kernel may include a file of any name, through a link or from a submodule, and a commit may only delete it.
  files: ""
  types: []
  always_run: true
  require_serial: true
