- id: certify
  name: certify
  description: Prove the GPU kernels that a commit affects.
  entry: certify check --changed
  language: python
  files: (?i)\.(sm86|ptx|cu|cuh|cubin|toml|inc|h|hpp)$
  require_serial: true
