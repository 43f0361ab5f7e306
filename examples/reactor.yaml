# A batch reactor whose hotter batches also got more catalyst. reactor.py writes the data.
data: batches.csv

emulator:
  inputs: [A, B, P, W, T, catalyst, jacket]
  outputs: [A, B, P, W, T]
  pretraining: {updates: 800, lr: 0.01}

reference:
  catalyst: 0  # So the network has none of the catalysed step left to learn.

# Only the catalysed step, A to B, is known. What becomes of B, and of the heat, is learned.
pathway:
  formula:
    A: -extra
    B: extra
    T: heating * extra
  where:
    dt: 10  # s
    heating: 1.074  # K for each mol/m3 of A that reacts
    k: 120 * exp(-4811 / T)  # m3/(mol s)
    extra: A * (exp(-k * catalyst_ref * dt) - exp(-k * catalyst * dt))
  entry: input

training:
  horizon: 10
  updates: 800
  lr: 0.01
  batch_size: 64

queries:
  catalyst:
    set: {catalyst: "0.5:1.5:5"}
    data: new_batches.csv
    variables: [P, W, T]
