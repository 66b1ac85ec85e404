# The course's settings for ML-Agents: `--engine mlagents`, or mlagents-learn by hand.
behaviors:
  Pyramids:
    trainer_type: ppo
    max_steps: 1000000
    time_horizon: 128
    summary_freq: 10000
    hyperparameters:
      batch_size: 128
      buffer_size: 2048
      learning_rate: 0.0003
      learning_rate_schedule: linear
      beta: 0.01
      epsilon: 0.2
      lambd: 0.95
      num_epoch: 3
    network_settings:
      normalize: false
      hidden_units: 512
      num_layers: 2
    reward_signals:
      extrinsic:
        gamma: 0.99
        strength: 1.0
      rnd:  # pays for seeing something new, long before the first gold block is found
        gamma: 0.99
        strength: 0.01
        learning_rate: 0.0001
        network_settings:
          hidden_units: 64
          num_layers: 3
