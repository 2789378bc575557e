# Defines the experiment in checkout.jsonl, whose visitors are simulated.
experiments:
  - name: checkout
    variants: [A, B]
    metric: purchase
    window: 1d
    stop:
      relative_loss: 0.01
      min_users: 200
      min_conversions: 50
      min_duration: 7d
