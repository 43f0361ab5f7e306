# Harder exercise came with meals richer in carbohydrate. glucose.py writes the data.
# This is a simulation, and not medical advice.
data: sessions.csv

emulator:
  inputs: [glucose, insulin, action, gut, oxygen, production, uptake, clearance,
           intensity, carbohydrate, active, emptying]
  outputs: [glucose, insulin, action, gut, oxygen, production, uptake, clearance]
  pretraining: {updates: 600, lr: 0.01}

reference:
  intensity: 30 %
  carbohydrate: 0.55

# Known: exercise raises oxygen use, and carbohydrate enters the gut. All that follows is learned.
pathway:
  formula:
    oxygen: (1 - exp(-0.8 * dt)) * active * (intensity - intensity_ref)
    gut: dt * emptying * (carbohydrate - carbohydrate_ref)
  where:
    dt: 1  # min

training:
  horizon: 15
  updates: 600
  lr: 0.01
  batch_size: 64

queries:
  intensity:
    set: {intensity: [18, 30, 42]}
    data: new_sessions.csv
    variables: [glucose, insulin]
  carbohydrate:
    set: {carbohydrate: [0.35, 0.55, 0.75]}
    data: new_sessions.csv
    variables: [glucose, insulin]
