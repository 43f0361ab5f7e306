# A solar module outdoors, where its temperature follows the sunlight. solar.py writes the data.
data: outdoors.csv

emulator:
  inputs: [G, T]
  outputs: [power]

reference:
  T: 25 degC

# Known: silicon loses about 0.45% of its power for each kelvin. How power depends on light is learned.
pathway:
  formula:
    power: gamma * rated * G / 1000 * (T - T_ref)
  where:
    gamma: -0.0045  # 1/K: a generic figure, not one measured on this module
    rated: 45  # W

queries:
  temperature:
    set: {T: [15, 25, 50, 65 degC]}
