# For machines with no NVIDIA GPU: no reservation, and PyTorch's small CPU build.

x-unit: !reset null
x-cpu: &cpu
  build:
    args:
      TORCH_BUILD: cpu

services:
  unit3:
    <<: *cpu
    deploy: !reset null
  unit3_smoke:
    <<: *cpu
    deploy: !reset null
  unit4:
    <<: *cpu
    deploy: !reset null
  unit5:
    <<: *cpu
    deploy: !reset null
  unit5_snowball:
    <<: *cpu
    deploy: !reset null
  unit5_pyramids:
    <<: *cpu
    deploy: !reset null
  unit6:
    <<: *cpu
    deploy: !reset null
  unit6_antbullet:
    <<: *cpu
    deploy: !reset null
  unit6_pandareach:
    <<: *cpu
    deploy: !reset null
  unit7:
    <<: *cpu
    deploy: !reset null
  unit8:
    <<: *cpu
    deploy: !reset null
  unit8_2:
    <<: *cpu
    deploy: !reset null
  tensorboard: *cpu
